"""This module writes the report of `ascendsim gate`, for a terminal and for a pull request."""

import html
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rich.console import Console

from ascendsim.findings import by_cause
from ascendsim.report.gate import GateReport
from ascendsim.report.matrix import Regression
from ascendsim.report.output.findings import Line, lines_of
from ascendsim.report.output.markdown import SCENARIO_FILE, fenced, not_judged, paragraph, reproduction, versions
from ascendsim.report.output.terminal import STYLES, Printer, plain

Section = tuple[str, list[str]]  # This is a sentence, and the lines under it.

_SHOWN, _LONGEST_REASON = 12, 200
NEVER_RUN = "Only the Python in vllm_ascend/ runs. Kernels do not, and the lines of Triton kernels are not counted."


def headline(report: GateReport) -> str:
    return f"{report.target} against {report.base}, with vLLM {report.vllm}"


def sections(report: GateReport) -> Iterator[Section]:
    """Yield each part of the report, as a sentence and its lines."""
    yield from _worse(report)
    yield from _unjudged(report)
    if report.uncovered:
        lines = [f"{names[0]}: {first.what}" for first, names in _grouped(report.uncovered)]
        yield "The base did not get as far in these cells, so their errors do not fail the gate:", _some(lines)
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
    if not (report.cells or report.untouched or report.tests):
        yield "No cell ran." if report.regressions else "No code that ascendsim runs has changed, so no cell ran.", []
        return
    served = sum(bool(cell.metrics.get("completed")) for cell in report.cells)
    counts = f"{len(report.cells)} cells ran, {served} of them served requests, and {report.touching} ran changed code."
    if report.untouched:
        counts += f" {report.untouched} cannot reach the change."
    if report.not_run:
        counts += f" {report.not_run} more of the corpus may reach it. A longer --time runs more."
    yield counts, []
    if report.tests:
        outcomes = Counter[str](each.outcome for each in report.tests)
        lines = [f"{each.outcome}: {each.id} ({each.reason})" for each in report.tests if each.outcome != "passed"]
        yield f"Tests: {', '.join(f'{count} {name}' for name, count in outcomes.items())}.", _some(lines)
    if missed := sum(map(len, report.unreached.values())):
        lines = [
            f"{each.file}: {_spans(each.lines)}, because {each.reason[:_LONGEST_REASON]}" for each in report.conditions
        ]
        reached = f"{report.changed_lines - missed} of the {report.changed_lines} changed statements were reached."
        yield f"{reached} A pass says nothing of these:", _some(lines, 4 * _SHOWN)
    elif report.changed_lines:
        yield f"Each of the {report.changed_lines} changed statements was reached.", []


def _first_cause(report: GateReport) -> tuple[str, Iterator[Line]] | None:
    """Return the simplest cell that has a new error, and the lines of that error."""
    worse = {each.cell for each in report.regressions or () if each.what.startswith("a new")}
    for cell in sorted((each for each in report.cells if each.name in worse), key=lambda each: len(each.values)):
        new = [each.what for each in report.regressions or () if each.cell == cell.name]
        for cause, effects in by_cause(cell.findings):
            if any(each.message.splitlines()[0] in what for each in (cause, *effects) for what in new):
                return cell.name, lines_of(cause, effects)
    return None


def print_gate(report: GateReport, console: Console) -> None:
    out = Printer(console)
    out.verdict(report, f", against {report.base}, with vLLM {report.vllm}")
    if found := _first_cause(report):
        out.line(f"\nIn {found[0]}:")
        for part in found[1]:
            out.line(part)
    for sentence, lines in sections(report):
        out.line(f"\n{sentence}")
        for line in lines:
            out.line(f"  {line}")
    out.line("")
    out.notes([*report.notes, NEVER_RUN])
    out.line((report.verdict.upper(), f"bold {STYLES[report.verdict]}"))


def markdown(report: GateReport, scenarios: Mapping[str, str]) -> str:
    """Return the summary. `scenarios` has the text of each cell that has got worse."""
    parts = [f"### ascendsim gate: {report.verdict}", paragraph(headline(report))]
    for sentence, lines in sections(report):
        parts.append(paragraph(sentence))
        if lines:
            text = "\n".join(html.escape(plain(line)) for line in lines)
            parts.append(f"<pre>{text}</pre>")
    if found := _first_cause(report):
        parts += [paragraph(f"In {found[0]}:"), fenced(text for text, _ in found[1])]
    if name := found[0] if found else min(scenarios, key=len, default=None):
        parts += reproduction(scenarios[name], f"ascendsim run {SCENARIO_FILE}") if name in scenarios else ()
    parts += [versions(report), *not_judged(replace(report, unsupported=[], notes=[*report.notes, NEVER_RUN]))]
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
