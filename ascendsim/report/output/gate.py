"""This module writes the report of `ascendsim gate`, for a terminal and for a pull request."""

import html
from collections.abc import Iterator, Sequence

from rich.console import Console

from ascendsim.report.gate import GateReport
from ascendsim.report.matrix import Regression
from ascendsim.report.output.terminal import Printer, plain

Section = tuple[str, list[str]]  # This is a sentence, and the lines under it.

_SHOWN = 12
NEVER_RUN = "Only the Python in vllm_ascend/ runs. Kernels do not, and the lines of Triton kernels are not counted."


def headline(report: GateReport) -> str:
    return f"{report.target} against {report.base}, with vLLM {report.vllm}"


def sections(report: GateReport) -> Iterator[Section]:
    """Yield each part of the report, as a sentence and its lines."""
    yield from _worse(report)
    yield from _unjudged(report)
    if report.costlier:
        lines = [f"{each.cell}: {each.what}" for each in report.costlier]
        yield "More work, which does not fail the gate:", _some(lines)
    yield from _coverage(report)


def _worse(report: GateReport) -> Iterator[Section]:
    """Yield each regression, with its cells and the command that replays the simplest of them."""
    cells = {cell.name: cell for cell in report.cells}
    for first, names in _grouped(report.regressions or ()):
        lines = _some([f"in {name}" for name in names])
        if names[0] in cells:  # Otherwise, it is a file.
            simplest = min(names, key=lambda name: len(cells[name].values))
            if first.where:
                lines.insert(0, f"at {first.where}")
            lines.append(f"Replay: {cells[simplest].replay}")
        yield f"Worse: {first.what}", lines


def _unjudged(report: GateReport) -> Iterator[Section]:
    """Yield the cells that have lost their verdict, and then the other gaps."""
    cells = {cell.name: cell for cell in report.cells}
    if report.lost:
        lines = [f"{name}: {cells[name].unsupported[0].what}" for name in report.lost]
        yield (
            "These cells had a verdict on the base, and have none now. The cause may be the change, or a gap of ours:",
            _some(lines),
        )
    shown = {gap for name in report.lost for gap in cells[name].unsupported}
    others = [gap for gap in report.unsupported if gap not in shown]
    if report.verdict == "unsupported" and others:
        yield "The gate has not judged:", _some([f"{gap.what}. {gap.remedy or ''}".strip() for gap in others])


def _coverage(report: GateReport) -> Iterator[Section]:
    """Yield how many cells ran, and which changed statements none of them reached."""
    if not (report.cells or report.untouched):
        yield "No cell ran." if report.regressions else "No code that ascendsim runs has changed, so no cell ran.", []
        return
    served = sum(bool(cell.metrics.get("completed")) for cell in report.cells)
    counts = f"{len(report.cells)} cells ran, {served} of them served requests, and {report.touching} ran changed code."
    if report.untouched:
        counts += f" {report.untouched} cannot reach the change."
    if report.not_run:
        counts += f" {report.not_run} did not run. A longer --time runs more."
    yield counts, []
    if missed := sum(map(len, report.unreached.values())):
        lines = [f"{name}: {_spans(own)}" for name, own in report.unreached.items()]
        yield f"No cell reached {missed} of the {report.changed_lines} changed statements:", _some(lines, 4 * _SHOWN)
    elif report.changed_lines:
        yield f"Each of the {report.changed_lines} changed statements was reached.", []


def print_gate(report: GateReport, console: Console) -> None:
    out = Printer(console)
    out.verdict(report, f", against {report.base}, with vLLM {report.vllm}")
    for sentence, lines in sections(report):
        out.line(f"\n{sentence}")
        for line in lines:
            out.line(f"  {line}")
    out.line("")
    for note in (*report.notes, NEVER_RUN):
        out.line(f"Note: {note}")


def markdown(report: GateReport) -> str:
    """Return the summary. The target's own text goes into HTML elements, in which Markdown has no effect."""

    def escaped(text: str) -> str:
        return html.escape(plain(text)).replace("\n", " ").replace("@", "@&#8203;")  # A name is no mention.

    parts = [f"### ascendsim gate: {report.verdict}", f"<p>{escaped(headline(report))}</p>"]
    for sentence, lines in sections(report):
        parts.append(f"<p>{escaped(sentence)}</p>")
        if lines:
            text = "\n".join(html.escape(plain(line)) for line in lines)
            parts.append(f"<pre>{text}</pre>")
    parts += [f"<p><sub>{escaped(note)}</sub></p>" for note in (*report.notes, NEVER_RUN)]
    return "\n\n".join(parts) + "\n"


def _grouped(regressions: Sequence[Regression]) -> list[tuple[Regression, list[str]]]:
    """Return each thing that got worse, with its cells. Of a cell, only the first regression counts."""
    first_of_cell: dict[str, Regression] = {}
    for each in regressions:
        first_of_cell.setdefault(each.cell, each)
    groups: dict[str, tuple[Regression, list[str]]] = {}
    for cell, each in first_of_cell.items():
        _, cells = groups.setdefault(each.what, (each, []))
        cells.append(cell)
    return list(groups.values())


def _some(lines: list[str], most: int = _SHOWN) -> list[str]:
    """Return the first lines, and a last one that counts the rest."""
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most} more, which --json lists"]


def _spans(lines: list[int]) -> str:
    """Write sorted line numbers as ranges, such as "3-5, 9"."""
    runs: list[list[int]] = []
    for line in lines:
        if runs and line == runs[-1][-1] + 1:
            runs[-1].append(line)
        else:
            runs.append([line])
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
