"""This module defines the report of `ascendsim bubble`."""

from dataclasses import dataclass, field
from typing import Any

from ascendsim.report.report import Report


@dataclass(frozen=True)
class SiteRow:
    """A site row says how often one line of the target does one kind of work in a step."""

    kind: str
    op: str
    count: int  # in `changes`, the difference
    where: str
    function: str
    source: str
    host_ms: float = 0.0  # Both times are estimated. In `changes`, they are differences too.
    bubble_ms: float = 0.0


@dataclass(frozen=True)
class LineShare:
    """A line share is all that one line of the target costs in a step, and how much of the bubble that makes."""

    where: str
    function: str
    source: str
    work: str
    host_ms: float
    bubble_ms: float


@dataclass(frozen=True)
class Advice:
    """Advice names a line of the target whose work could be avoided or made cheaper."""

    kind: str
    message: str
    where: str


@dataclass(frozen=True)
class OtherSteps:
    """This is the account of the usual step of one kind: prefill, mixed, first decode, or another worker's decode."""

    kind: str
    per_step: dict[str, float]
    sites: list[SiteRow]
    against: dict[str, float] | None = None
    changes: list[SiteRow] = field(default_factory=list)
    lines: list[LineShare] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class BubbleReport(Report):
    """A bubble report says how long the device waits for the host in a decode step, and at which lines."""

    instance: str | None = None
    per_step: dict[str, float] = field(default_factory=dict)
    phases_ms: dict[str, float] = field(default_factory=dict)
    sites: list[SiteRow] = field(default_factory=list)
    lines: list[LineShare] = field(default_factory=list)  # The largest share comes first.
    hints: list[Advice] = field(default_factory=list)
    against: dict[str, Any] | None = None
    changes: list[SiteRow] = field(default_factory=list)
    recording: dict[str, Any] | None = None  # on a real backend: the report of `bubble --profile`
    other_steps: list[OtherSteps] = field(default_factory=list)
