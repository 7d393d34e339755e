"""This module defines the report of `ascendsim pytest`."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from ascendsim.findings import Finding, Gap
from ascendsim.report.report import Report

Outcome = Literal["passed", "failed", "undecided", "unsupported", "skipped"]


@dataclass(frozen=True, kw_only=True)
class TestResult:
    """This is the one outcome of a test, with its reason."""

    __test__ = False  # The name would make pytest collect it.

    id: str
    outcome: Outcome
    reason: str = ""
    error: str | None = None  # The test's own code has raised this.
    where: str | None = None
    line: int | None = None  # The test's own function had got so far when it raised.
    findings: list[Finding] = field(default_factory=list)
    unsupported: list[Gap] = field(default_factory=list)
    instances: int = 0
    tokens: int = 0  # So many were checked against the oracle.
    base_outcome: Outcome | None = None
    counts: bool = True  # With a base, only a test that has got worse counts for the verdict.


@dataclass(frozen=True, kw_only=True)
class SuiteReport(Report):
    """This report has a result for each test, in the order in which pytest has collected them."""

    tests: list[TestResult] = field(default_factory=list)
    base: str | None = None

    @property
    def qualifier(self) -> str:
        counts = Counter(test.outcome for test in self.tests)
        return ": " + ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
