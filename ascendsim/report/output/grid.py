"""This module prints a matrix: the verdict, the grid, and each cause once."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from rich.cells import cell_len, set_cell_size
from rich.console import Console

from ascendsim.findings import by_cause
from ascendsim.report.matrix import CellReport, MatrixReport, SharedFinding
from ascendsim.report.output import sizing
from ascendsim.report.output.findings import label_of
from ascendsim.report.output.terminal import STYLES, Printer, columns

_MESSAGE_WIDTH = 200


def print_matrix(report: MatrixReport, console: Console, labels: Mapping[str, str], *, details: bool = False) -> None:
    """Print a matrix. `labels` has a short name for each key of the cells' values."""
    out = Printer(console, details=details)
    counts = Counter[str](cell.verdict for cell in report.cells)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in STYLES if verdict in counts)
    out.verdict(report, f": {len(report.cells)} cells, {tally}")
    if report.regressions is not None:
        out.line()
        out.line(
            ("Worse than the baseline:", "bold red") if report.regressions else "Nothing is worse than the baseline."
        )
        for regression in report.regressions:
            out.line(f"  {regression.cell}: {regression.what}")
    _grid(report.cells, labels, out)
    if report.ranking is not None:
        out.line()
        out.line(sizing.title(report))
        out.table(sizing.HEADER, sizing.rows(report))
    cells = {cell.name: cell for cell in report.cells}
    out.line()
    for finding in _causes(report):
        if not details:
            _briefly(finding, out)
            continue
        out.finding(finding)
        _names(finding.cells, out)
        if finding.severity == "error" and not finding.refusal:
            out.line("  Replay: ", (cells[finding.cells[0]].replay or "", "bold"))
    gaps: dict[str, list[str]] = defaultdict(list)
    for cell in report.cells:
        for gap in cell.unsupported[:1]:
            gaps[gap.what].append(cell.name)
    for what, names in gaps.items():
        out.line(("unsupported", "yellow"), f": ascendsim does not model {what}")
        _names(tuple(names), out)
        if (gap := cells[names[0]].unsupported[0]).traceback:
            out.line(gap.meaning)
    if details:
        _sockets(report.cells, out)
    out.line()
    if report.findings and not details:
        out.line(("--cell NAME tells one cell's story. --details tells all, with each cell's sockets.", "dim"))
    out.footer(report)
    out.line((report.verdict.upper(), f"bold {STYLES[report.verdict]}"), f": {tally}")


def _causes(report: MatrixReport) -> list[SharedFinding]:
    """Return the shared findings that are a cause in some cell."""
    causes = {cause.identity("line") for cell in report.cells for cause, _ in by_cause(cell.findings)}
    return [each for each in report.findings if isinstance(each, SharedFinding) and each.identity("line") in causes]


def _briefly(finding: SharedFinding, out: Printer) -> None:
    label = label_of(finding)
    out.line((f"{label}: {finding.check}", STYLES[label]), f": {finding.message.splitlines()[0][:_MESSAGE_WIDTH]}")
    _names(finding.cells, out, f"at {finding.where}, " if finding.where else "")


def _names(names: tuple[str, ...], out: Printer, place: str = "") -> None:
    if out.details:
        for name in names:
            out.line((f"  in {name}", "dim"))
    else:
        out.line((f"  {place}in {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}", "dim"))


def grids(
    cells: list[CellReport], labels: Mapping[str, str] | None = None
) -> Iterator[tuple[list[str], dict[str, dict[str, CellReport]]]]:
    """Yield the column heads and the rows of each grid.

    The columns are the roles, or else the values of the last key.
    """
    across, labels = _across(cells), labels or {}
    families: dict[str, dict[str, dict[str, CellReport]]] = defaultdict(lambda: defaultdict(dict))
    for cell in cells:
        values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in cell.values.items()}
        column = values.pop(across, "verdict")
        parts = (value if key == "connector" else f"{labels.get(key, key)}={value}" for key, value in values.items())
        families[column[:2] if across == "role" else ""][" ".join(parts)][column] = cell
    for rows in families.values():
        yield list(dict.fromkeys(column for row in rows.values() for column in row)), rows


def _across(cells: list[CellReport]) -> str:
    """Return the key whose values are the columns: a role, or else the last key."""
    keys = list(cells[0].values)
    return next((key for key in keys if key.endswith("role")), keys[-1] if keys else "")


def _grid(cells: list[CellReport], labels: Mapping[str, str], out: Printer) -> None:
    for heads, rows in grids(cells, labels):
        texts = [[name, *(outcome(row.get(head)) for head in heads)] for name, row in rows.items()]
        table = [[labels.get(_across(cells), ""), *heads], *texts]
        widths = [max(map(cell_len, column)) + 2 for column in zip(*table, strict=True)]
        out.line()
        for number, texts_of_row in enumerate(table):
            parts = []
            for column, text in enumerate(texts_of_row):
                is_last = column == len(texts_of_row) - 1
                padded = text if is_last else set_cell_size(text, widths[column])
                verdict = padded.split(" ")[0].rstrip(":")
                style = "bold" if number == 0 else STYLES.get(verdict, "")
                parts.append((padded, style))
            out.line(*parts)


def outcome(cell: CellReport | None) -> str:
    """Return a cell's text in the grid: its verdict, and for a failure the checks that have failed."""
    if cell is None:
        return "-"
    checks = dict.fromkeys(finding.check for finding in cell.findings if finding.severity == "error")
    return f"fail: {', '.join(checks)}" if cell.verdict == "fail" else cell.verdict


def _sockets(cells: list[CellReport], out: Printer) -> None:
    """Print the sockets of the cells. Cells with the same sockets share one table."""
    tables: dict[tuple[tuple[str, ...], ...], list[str]] = defaultdict(list)
    for cell in cells:
        used = tuple(
            (s.instance, s.process, s.type, s.mode, s.address, "used" if s.messages else "UNUSED")
            for s in cell.sockets
            if s.type != "HTTP"
        )
        if cell.verdict in ("pass", "fail"):
            tables[used].append(cell.name)
    for rows, names in tables.items():
        out.line()
        out.line(("Sockets of " if rows else "No socket but HTTP in ", "bold"), "\n  and ".join(names))
        for row in columns(rows):
            out.line(f"    {row}")
