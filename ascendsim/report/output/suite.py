"""This module prints what `ascendsim pytest` adds to pytest's own output."""

from collections import defaultdict

from rich.console import Console

from ascendsim.report.output.terminal import Printer
from ascendsim.report.suite import SuiteReport

_TESTS_SHOWN = 3


def print_suite(report: SuiteReport, console: Console) -> None:
    out, by_reason = Printer(console), defaultdict(list)
    for test in report.tests:
        if test.counts and test.outcome in ("undecided", "unsupported"):
            by_reason[test.outcome, test.reason].append(test.id)
    for (outcome, reason), tests in sorted(by_reason.items()):
        out.line()
        out.line((outcome, "yellow"), f": {reason}")
        for name in tests[:_TESTS_SHOWN]:
            out.line(f"  {name}")
        if tests[_TESTS_SHOWN:]:
            out.line(f"  and {len(tests) - _TESTS_SHOWN} more")
    for gap in report.unsupported:
        if gap.traceback:
            out.gap(gap)
    out.line()
    out.notes(report.notes)
    instances, tokens = (sum(getattr(test, name) for test in report.tests) for name in ("instances", "tokens"))
    out.line(f"The tests started {instances} instances, and {tokens:,} tokens were checked.")
    if report.base:
        known = sum(not test.counts for test in report.tests)
        out.line(f"{known} tests that did not pass are no worse than on {report.base}, and do not count.")
    out.verdict(report, report.qualifier)
