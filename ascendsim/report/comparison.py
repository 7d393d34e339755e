"""This module defines the report of a real run that is compared with its simulation."""

from dataclasses import dataclass

from ascendsim.report.report import Report


@dataclass(frozen=True)
class Difference:
    """A difference is one thing on which a real run and its simulation disagree."""

    kind: str  # verdict, finding or socket
    message: str


@dataclass(frozen=True)
class Comparison:
    """A comparison says whether a real run agrees with its simulation, and has the simulation's report."""

    agrees: bool  # timings have no say in it
    differences: list[Difference]
    sim: Report


@dataclass(frozen=True, kw_only=True)
class ComparedReport(Report):
    """A compared report is the report of a real run, with the comparison to its simulation."""

    comparison: Comparison
