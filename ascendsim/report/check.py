"""This module defines the report of `ascendsim check`."""

from dataclasses import dataclass

from ascendsim.findings import Finding
from ascendsim.report.report import Report


@dataclass(frozen=True)
class ScriptFinding(Finding):
    """A script finding adds the script's line and a remedy. Its message ends with both."""

    script: str = ""  # file and line
    remedy: str = ""


@dataclass(frozen=True, kw_only=True)
class CheckReport(Report):
    scripts: dict[str, str]  # the file and line that start each instance
