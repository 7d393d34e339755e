"""This module prints the report of `ascendsim bisect`."""

from collections.abc import Iterator

from rich.console import Console

from ascendsim.report.bisection import BisectReport
from ascendsim.report.output.terminal import Printer

_OUTCOME_CHARACTERS, _SHOWN = 100, 20


def print_bisection(report: BisectReport, console: Console) -> None:
    out = Printer(console)
    out.line(f"The finding that was followed, on {report.target}:")
    out.finding(report.findings[0])
    out.line()
    rows = [(each.state, each.title[:_OUTCOME_CHARACTERS], each.outcome[:_OUTCOME_CHARACTERS]) for each in report.steps]
    out.table(("State", "Target", "Outcome"), rows)
    out.line()
    for line in answer(report):
        out.line(line)


def answer(report: BisectReport) -> Iterator[str]:
    skipped = {each.target for each in report.steps if each.state == "skipped"}
    for verb, side, edge in (("came", "earlier", report.came), ("went", "later", report.went)):
        if edge is None:
            yield f"No {side} target is known to be without it."
            continue
        if (edge.after if verb == "came" else edge.targets[-1]) in skipped:
            yield f"The {side} targets refuse the scenario, or cannot run it."
        if len(edge.titles) == 1:
            yield f"It {verb} with {edge.titles[0]}"
        else:
            yield f"It {verb} with one of these {len(edge.titles)}. All but the last had to be skipped:"
            yield from (f"  {title}" for title in edge.titles[-_SHOWN:])
