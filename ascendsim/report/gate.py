"""This module defines the report of `ascendsim gate`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from ascendsim.findings import Gap, Verdict
from ascendsim.report.matrix import CellReport, MatrixReport, Regression, shared_findings
from ascendsim.report.suite import TestResult


@dataclass(frozen=True)
class Unreached:
    """No run has reached these changed statements, for one reason."""

    file: str
    lines: list[int]
    reason: str
    condition_line: int | None


@dataclass(frozen=True, kw_only=True)
class GateReport(MatrixReport):
    """A gate report says what a change has made worse, and how much of the changed code the cells ran."""

    base: str
    costlier: list[Regression]  # A steady step does more work, but waits no more often.
    uncovered: list[Regression]  # These errors lie where the base did not get, so nothing that worked is broken.
    lost: list[str]  # These cells got a verdict on the base, and are unsupported now.
    changed_lines: int
    unreached: dict[str, list[int]]
    conditions: list[Unreached]
    tests: list[TestResult]
    touching: int  # So many of the cells ran changed code.
    untouched: int  # So many were left out, because their run on the base has reached nothing that has changed.
    not_run: int  # The time was up before these.


def gate_report(
    cells: list[CellReport],
    unjudged: Sequence[Gap],
    *,
    target: str,
    vllm: str,
    base: str,
    notes: list[str],
    regressions: list[Regression],
    costlier: list[Regression],
    uncovered: Sequence[Regression] = (),
    lost: list[str],
    changed_lines: int,
    unreached: dict[str, list[int]],
    conditions: Sequence[Unreached] = (),
    tests: Sequence[TestResult] = (),
    touching: int,
    untouched: int,
    not_run: int,
) -> GateReport:
    """Return the report. It passes only if nothing got worse, and something of the change was judged."""
    worse = {each.cell for each in regressions}
    if all(each.verdict == "unsupported" for each in cells):
        lacking = cells
    else:
        lacking = [each for each in cells if each.name in lost]
    gaps = [gap for cell in lacking for gap in cell.unsupported]
    gaps += unjudged
    unreached_lines = sum(len(lines) for lines in unreached.values())
    if changed_lines and unreached_lines == changed_lines:
        remedy = "Give the gate more --time, or add what reaches them with --with or --cell."
        gaps.append(Gap("this change, because none of its changed statements ran", remedy=remedy))
    verdict: Verdict
    if worse:
        verdict = "fail"
    elif gaps:
        verdict = "unsupported"
    else:
        verdict = "pass"
    digests = sorted((cell.name, cell.digest) for cell in cells)
    return GateReport(
        verdict=verdict,
        scenario="the gate",
        target=target,
        vllm=vllm,
        backend="sim",
        runner="real",
        seed=0,
        digest=hashlib.sha256(repr(digests).encode()).hexdigest()[:16],
        findings=[
            *shared_findings([cell for cell in cells if cell.name in worse]),
            *(each for test in tests if test.id in worse for each in test.findings),
        ],
        unsupported=list(dict.fromkeys(gaps)),
        notes=notes,
        cells=cells,
        regressions=regressions,
        base=base,
        costlier=costlier,
        uncovered=list(uncovered),
        lost=lost,
        changed_lines=changed_lines,
        unreached=unreached,
        conditions=list(conditions),
        tests=list(tests),
        touching=touching,
        untouched=untouched,
        not_run=not_run,
    )
