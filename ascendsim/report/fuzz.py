"""This module defines the report of `ascendsim fuzz`."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from ascendsim.report.report import Report

_CONFIRMATIONS = {
    True: "The real runner confirms it",
    False: "Only the light runner showed it",
    None: "The real runner has not run it",
}


@dataclass(frozen=True)
class Replayed:
    """This is the result of replaying a saved failure on a real backend."""

    backend: str
    shows: bool | None  # It is None if that backend cannot run the failure.
    outcome: str

    @property
    def summary(self) -> str:
        if self.shows:
            return f" The {self.backend} backend confirms it."
        result = "cannot run" if self.shows is None else "did not show"
        return f" The {self.backend} backend {result} it ({self.outcome})."


@dataclass(frozen=True)
class Failure:
    """A failure is one cause that the fuzzer has found, with the smallest scenario that shows it."""

    seed: int
    check: str
    scenario: str  # the saved file
    seeds: list[int]  # all that have this cause
    requests: int
    faults: list[str]
    shrunk: bool
    confirmed: bool | None
    replay: str
    replayed: Replayed | None = None
    cell: str | None = None  # Without a scenario, this is the simplest cell that shows it.

    @property
    def summary(self) -> str:
        if self.cell:
            return f"In {len(self.seeds)} of the runs. The simplest {'is' if self.shrunk else 'so far is'} {self.cell}."
        faults = ", ".join(f"{count} x {kind}" for kind, count in Counter(self.faults).items()) or "no fault"
        size = f"{'Shrunk to' if self.shrunk else 'Not fully shrunk:'} {_counted(self.requests, 'request')}"
        real = self.replayed.summary if self.replayed else ""
        return f"In {len(self.seeds)} of the seeds. {size} and {faults}. {_CONFIRMATIONS[self.confirmed]}.{real}"


@dataclass(frozen=True)
class FileCoverage:
    """File coverage says which statements of one file ran in any seed."""

    file: str
    covered: int
    statements: int
    missed: list[int]

    @classmethod
    def of(cls, file: str, record: bytes) -> Self:
        """Read a record that has a byte for each line: 1 for a statement that has not run, and 2 for one that has."""
        missed = [number for number, mark in enumerate(record) if mark == 1]
        return cls(file, covered=record.count(2), statements=record.count(2) + len(missed), missed=missed)


@dataclass(frozen=True, kw_only=True)
class FuzzReport(Report):
    """A fuzz report has one finding and one failure for each cause that the seeds have shown."""

    seeds: int
    unjudged: int = 0  # So many of the seeds are unsupported.
    failures: list[Failure] = field(default_factory=list)  # in the order of `findings`
    faults: dict[str, int] = field(default_factory=dict)  # that fired, by kind
    coverage: list[FileCoverage] = field(default_factory=list)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
