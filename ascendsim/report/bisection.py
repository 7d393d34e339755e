"""This module defines the report of `ascendsim bisect`."""

from dataclasses import dataclass
from typing import Literal

from ascendsim.report.report import Report


@dataclass(frozen=True)
class Step:
    target: str
    title: str
    state: Literal["good", "bad", "skipped"]
    outcome: str


@dataclass(frozen=True)
class Edge:
    after: str  # This is the last target that is known to be as before.
    targets: list[str]  # One of these has made the change. All but the last had to be skipped.
    titles: list[str]


@dataclass(frozen=True, kw_only=True)
class BisectReport(Report):
    """The fields of a run are those of the bad target."""

    came: Edge | None
    went: Edge | None
    steps: list[Step]
