"""The report of a matrix has its cells, and their findings grouped by cause."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ascendsim.findings import Finding, Verdict
from ascendsim.report.report import Report


@dataclass(frozen=True, kw_only=True)
class CellReport(Report):
    """A cell report is the report of one run of a matrix, with the values that define its cell."""

    name: str
    values: dict[str, Any]
    devices: int = 0


@dataclass(frozen=True)
class SharedFinding(Finding):
    """A shared finding stands for one cause, and names all the cells that have it."""

    cells: tuple[str, ...] = ()


@dataclass(frozen=True)
class Regression:
    """A regression is one thing that has got worse in a cell. In a gate, `cell` may also be a changed file."""

    cell: str
    what: str
    where: str | None = None


@dataclass(frozen=True, kw_only=True)
class MatrixReport(Report):
    """A matrix report has the report of each cell, and one finding for each cause."""

    cells: list[CellReport]
    regressions: list[Regression] | None = field(default=None)  # None without a baseline
    ranking: list[str] | None = None  # These cells meet their SLO, the best first. It is None without an SLO.


def shared_findings(cells: Sequence[CellReport]) -> list[Finding]:
    """Group the findings by cause. A finding without a line is shared only among the cells of one connector."""
    causes: dict[object, SharedFinding] = {}
    for cell in cells:
        for finding in (each for each in cell.findings if not each.follows_from):
            connector = None if finding.where else cell.values.get("connector")
            key = finding.identity("line"), connector
            shared = causes.get(key) or SharedFinding(**vars(finding))
            if cell.name not in shared.cells:
                causes[key] = replace(shared, cells=(*shared.cells, cell.name))
    return sorted(causes.values(), key=lambda finding: (finding.severity, finding.refusal))


def _only_misses_its_slo(cell: CellReport) -> bool:
    return all(finding.check == "slo" for finding in cell.findings if finding.severity == "error")


def _ranking(cells: Sequence[CellReport]) -> list[str] | None:
    """Return the names of the passing cells, the best goodput per device first. Without an SLO, return None."""
    judged = [cell for cell in cells if "request_goodput" in cell.metrics]
    passed = sorted((cell for cell in judged if cell.verdict == "pass"), key=lambda cell: -goodput_per_device(cell))
    return [cell.name for cell in passed] if judged else None


def goodput_per_device(cell: CellReport) -> float:
    return cell.metrics.get("request_goodput", 0) / max(1, cell.devices)


def combine(
    scenario: str, cells: list[CellReport], regressions: list[Regression] | None, *, strict: bool
) -> MatrixReport:
    """Return the report of a matrix. With a baseline, only `regressions` make it fail.

    With `strict`, one unsupported cell makes the matrix unsupported. Otherwise that takes all the cells.
    """
    verdicts = Counter(cell.verdict for cell in cells)
    ranking = _ranking(cells)
    # A search for a size tries some that are too small. That is no failure, as long as one of them is large enough.
    failing = [cell for cell in cells if cell.verdict == "fail" and not (ranking and _only_misses_its_slo(cell))]
    failed = failing if regressions is None else regressions
    enough_unsupported = 1 if strict else len(cells)
    verdict: Verdict
    if failed:
        verdict = "fail"
    elif verdicts["unsupported"] >= enough_unsupported or any(cell.has_crashed for cell in cells):
        verdict = "unsupported"
    else:
        verdict = "pass"
    return MatrixReport(
        verdict=verdict,
        scenario=scenario,
        target=", ".join(dict.fromkeys(cell.target for cell in cells)),
        vllm=", ".join(dict.fromkeys(cell.vllm for cell in cells if cell.vllm)) or None,
        backend=cells[0].backend,
        runner=", ".join(dict.fromkeys(cell.runner for cell in cells)),
        seed=cells[0].seed,
        digest=hashlib.sha256(repr([(cell.name, cell.digest) for cell in cells]).encode()).hexdigest()[:16],
        findings=shared_findings(cells),
        unsupported=list(dict.fromkeys(gap for cell in cells for gap in cell.unsupported)),
        cells=cells,
        regressions=regressions,
        ranking=ranking,
    )
