"""This module defines and prints the report of `ascendsim fuzz`."""

from collections import Counter
from dataclasses import dataclass, field

from rich.console import Console

from ascendsim.report.report import Report
from ascendsim.report.terminal import Printer, columns

_FILES_SHOWN = 6
_CONFIRMATIONS = {
    True: "The real runner confirms it",
    False: "Only the light runner showed it",
    None: "The real runner has not run it",
}


@dataclass(frozen=True)
class Replayed:
    backend: str
    shows: bool | None  # It is None if that backend cannot run the failure.
    outcome: str

    @property
    def summary(self) -> str:
        if self.shows:
            return f" The {self.backend} backend confirms it."
        return (
            f" The {self.backend} backend {'cannot run' if self.shows is None else 'did not show'} it ({self.outcome})."
        )


@dataclass(frozen=True)
class Failure:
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

    @property
    def summary(self) -> str:
        faults = ", ".join(f"{count} x {kind}" for kind, count in Counter(self.faults).items()) or "no fault"
        size = f"{'Shrunk to' if self.shrunk else 'Not fully shrunk:'} {_counted(self.requests, 'request')}"
        real = self.replayed.summary if self.replayed else ""
        return f"In {len(self.seeds)} of the seeds. {size} and {faults}. {_CONFIRMATIONS[self.confirmed]}.{real}"


@dataclass(frozen=True)
class FileCoverage:
    file: str
    covered: int
    statements: int
    missed: list[int]


@dataclass(frozen=True, kw_only=True)
class FuzzReport(Report):
    seeds: int
    unjudged: int = 0  # So many of the seeds are unsupported.
    failures: list[Failure] = field(default_factory=list)  # in the order of `findings`
    faults: dict[str, int] = field(default_factory=dict)  # that fired, by kind
    coverage: list[FileCoverage] = field(default_factory=list)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def print_fuzz(report: FuzzReport, console: Console) -> None:
    out = Printer(console)
    unjudged = f" ({report.unjudged} unsupported)" if report.unjudged else ""
    out.verdict(report, f": {report.seeds} seeds{unjudged}, {_counted(len(report.failures), 'distinct failure')}")
    for index, finding in enumerate(report.findings):
        out.finding(finding)
        for failure in report.failures[index : index + 1]:
            out.line((f"  {failure.summary}", "dim"))
            out.line("  Replay: ", (failure.replay, "bold"))
    for gap in report.unsupported:
        out.gap(gap)
    out.line()
    if report.faults:
        out.line("Faults that fired: ", ", ".join(f"{count} {kind}" for kind, count in report.faults.items()), ".")
    if files := sorted(report.coverage, key=lambda each: -each.covered):
        covered, statements = sum(each.covered for each in files), sum(each.statements for each in files)
        out.line(f"Connector code: {covered} of {statements} lines ran ({covered / statements:.0%}).")
        rows = [
            (f"{each.covered:6}/{each.statements}", f"{each.covered / each.statements:4.0%}", each.file)
            for each in files
        ]
        for row in columns(rows[:_FILES_SHOWN]):
            out.line((row, "dim"))
    for note in report.notes:
        out.line((f"Note: {note}", "dim"))
    out.footer(report)
