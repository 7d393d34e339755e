"""This module defines and prints the report of `ascendsim check`."""

from dataclasses import dataclass

from rich.console import Console

from ascendsim.findings import Finding
from ascendsim.report.report import Report
from ascendsim.report.terminal import Printer, print_report


@dataclass(frozen=True)
class ScriptFinding(Finding):
    """A script finding adds the script's line and a remedy. Its message ends with both."""

    script: str = ""  # file and line
    remedy: str = ""


@dataclass(frozen=True, kw_only=True)
class CheckReport(Report):
    scripts: dict[str, str]  # the file and line that start each instance
    unchecked: list[str]


def print_check(report: CheckReport, console: Console) -> None:
    print_report(report, console)
    out = Printer(console)
    out.line()
    out.line(("Not checked:", "bold"))
    for what in report.unchecked:
        out.line(f"  {what}")
