"""This module defines the report of `ascendsim gate`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ascendsim.findings import Gap, Verdict
from ascendsim.report.matrix import CellReport, MatrixReport, Regression, by_cause


@dataclass(frozen=True, kw_only=True)
class GateReport(MatrixReport):
    base: str
    costlier: list[Regression]  # A steady step does more work, but waits no more often.
    lost: list[str]  # These cells got a verdict on the base, and are unsupported now.
    changed_lines: int
    unreached: dict[str, list[int]]
    touching: int  # So many of the cells ran changed code.
    untouched: int  # So many were left out, because their run on the base has reached nothing that has changed.
    not_run: int  # The time was up before these.


def gate_report(cells: list[CellReport], not_imported: Sequence[Gap], **facts: Any) -> GateReport:
    """Return the report. It passes only if nothing got worse, and something of the change was judged."""
    worse = {each.cell for each in facts["regressions"]}
    blind = [each for each in cells if each.name in facts["lost"]]
    if all(each.verdict == "unsupported" for each in cells):
        blind = cells
    gaps = [*(gap for cell in blind for gap in cell.unsupported), *not_imported]
    if 0 < facts["changed_lines"] == sum(map(len, facts["unreached"].values())):
        remedy = "Give the gate more --time, or name a --cell that reaches them."
        gaps.append(Gap("this change, because none of its changed statements ran", remedy=remedy))
    verdict: Verdict = "fail" if worse else "unsupported" if gaps else "pass"
    return GateReport(
        verdict=verdict,
        scenario="the gate",
        backend="sim",
        runner="real",
        seed=0,
        digest=hashlib.sha256(repr(sorted((cell.name, cell.digest) for cell in cells)).encode()).hexdigest()[:16],
        findings=by_cause([cell for cell in cells if cell.name in worse]),
        unsupported=list(dict.fromkeys(gaps)),
        cells=cells,
        **facts,
    )
