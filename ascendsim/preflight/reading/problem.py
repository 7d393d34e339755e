"""A problem is a finding that comes from the scripts themselves, with its line and its remedy."""

from dataclasses import dataclass

from ascendsim.findings import Details, Severity


@dataclass(frozen=True)
class Problem:
    """A problem is a finding that we see by reading the scripts, and not by running the servers."""

    details: Details
    where: str
    remedy: str
    instance: str | None = None
    severity: Severity = "error"
