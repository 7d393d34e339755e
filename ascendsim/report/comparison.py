"""This module defines the report of a real run that is compared with its simulation."""

from dataclasses import dataclass

from ascendsim.report.report import Report


@dataclass(frozen=True)
class Difference:
    kind: str  # verdict, finding or socket
    message: str


@dataclass(frozen=True)
class Comparison:
    agrees: bool  # timings have no say in it
    differences: list[Difference]
    sim: Report


@dataclass(frozen=True, kw_only=True)
class ComparedReport(Report):
    comparison: Comparison
