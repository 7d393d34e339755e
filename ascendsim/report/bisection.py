"""This module defines the report of `ascendsim bisect`."""

from dataclasses import dataclass
from typing import Literal

from ascendsim.report.report import Report


@dataclass(frozen=True)
class Step:
    """A step is one target that the bisection has tried, with its result."""

    target: str
    title: str
    state: Literal["good", "bad", "skipped"]
    outcome: str


@dataclass(frozen=True)
class Edge:
    """An edge is the place in a history where a finding appears or disappears."""

    after: str  # This is the last target that is known to be as before.
    targets: list[str]  # One of these has made the change. All but the last had to be skipped.
    titles: list[str]


@dataclass(frozen=True, kw_only=True)
class BisectReport(Report):
    """A bisection's report says where a finding came and went. The inherited fields are of the bad target."""

    came: Edge | None
    went: Edge | None
    steps: list[Step]
