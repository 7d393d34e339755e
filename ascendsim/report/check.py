"""This module defines the report of `ascendsim check`."""

from dataclasses import dataclass, field

from ascendsim.findings import Finding, Gap, Verdict
from ascendsim.report.report import Capacity, Report


@dataclass(frozen=True)
class ScriptFinding(Finding):
    """A script finding adds the line of the user's script that it comes from, and says what to change there."""

    script: str = ""  # file and line
    remedy: str = ""
    is_explained: bool = True  # If not, we know of no setting that is wrong, and the remedy is only general advice.
    is_tried: bool = False  # The remedy says what a further run has shown.
    excerpt: str = ""  # the script's lines around that one
    needs_full_cache: bool = False  # It showed only while the check filled the KV caches.


@dataclass(frozen=True)
class Opening:
    """An opening is a set of ports that a firewall must let through from some hosts to another."""

    from_hosts: tuple[str, ...]
    to_host: str
    ports: str
    purpose: str


@dataclass(frozen=True)
class Dropped:
    """This is a setting in the user's script that a release no longer reads."""

    kind: str  # "flag", "key" or "variable"
    name: str
    script: str
    release: str  # This release no longer reads it.


@dataclass(frozen=True)
class Against:
    """This is the result of the same scripts on a second target, for comparison."""

    target: str
    verdict: Verdict
    findings: list[Finding]
    unsupported: list[Gap]
    capacity: dict[str, Capacity]
    dropped: list[Dropped]


@dataclass(frozen=True, kw_only=True)
class CheckReport(Report):
    """A check report is the report of a run that was made from the user's launch scripts."""

    scripts: dict[str, str]  # the file and line that start each instance
    firewall: list[Opening] = field(default_factory=list)
    against: Against | None = None

    @property
    def qualifier(self) -> str:
        """Return the count of the risks, which are the races that are only warnings."""
        risks = sum(each.check == "race" and each.severity == "warning" for each in self.findings)
        if not risks:
            return ""
        return ", with 1 risk" if risks == 1 else f", with {risks} risks"
