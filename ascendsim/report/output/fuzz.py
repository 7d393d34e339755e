"""This module prints the report of `ascendsim fuzz`."""

from rich.console import Console

from ascendsim.report.fuzz import FuzzReport, _counted
from ascendsim.report.output.terminal import Printer, columns

_FILES_SHOWN = 6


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
        out.line(f"{covered} of {statements} watched statements ran ({covered / statements:.0%}).")
        rows = [
            (f"{each.covered:6}/{each.statements}", f"{each.covered / each.statements:4.0%}", each.file)
            for each in files
        ]
        for row in columns(rows[:_FILES_SHOWN]):
            out.line((row, "dim"))
    out.notes(report.notes)
    out.footer(report)
