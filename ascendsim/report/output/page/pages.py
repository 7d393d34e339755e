"""This module builds the page of each command. The findings come first."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ascendsim.report.bisection import BisectReport
from ascendsim.report.bubble import BubbleReport
from ascendsim.report.comparison import ComparedReport
from ascendsim.report.fuzz import FuzzReport
from ascendsim.report.gate import GateReport
from ascendsim.report.matrix import CellReport, MatrixReport, SharedFinding
from ascendsim.report.output import bisection, gate, sizing
from ascendsim.report.output.bubble import TITLES
from ascendsim.report.output.grid import grids, outcome
from ascendsim.report.output.page import sections
from ascendsim.report.output.page.cluster import cluster_picture
from ascendsim.report.output.page.lanes import step_lanes
from ascendsim.report.output.page.markup import Child, table, tag
from ascendsim.report.output.page.sections import command, finding_card, listed, section
from ascendsim.report.readers.recording import Recording
from ascendsim.report.report import Report

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_SITE_HEADER = "Count", "Op", "Where", "Source"


def document(title: str, *body: Child) -> str:
    style = Element("style")
    style.text = Path(__file__).with_name("page.css").read_text()
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style,
    )
    root = tag("html", head, tag("body", *body), lang="en")
    return f"<!doctype html>\n{ElementTree.tostring(root, 'unicode', 'html')}\n"


def report_page(report: Report, recordings: Sequence[Recording]) -> str:
    """Return the page. A run has one recording, and a fuzz report has one for each failure."""
    title = f"{report.scenario} on vllm-ascend {report.target}{report.qualifier}"
    facts = f"vLLM {report.vllm or 'not run'}, {report.backend} backend, {report.runner} runner, digest {report.digest}"
    if isinstance(report, GateReport):
        parts = _gate(report)
    elif isinstance(report, BisectReport):
        parts = _bisection(report)
    elif isinstance(report, MatrixReport):
        parts = _matrix(report)
    elif isinstance(report, FuzzReport):
        parts = _fuzz(report, recordings)
    else:
        parts = _run(report, next(iter(recordings), None))
    heading = tag("h1", tag(f"span.badge.{report.verdict}", report.verdict.upper()), f" {title}")
    ending = section("Notes", listed(report.notes))
    return document(f"{report.verdict}: {title}", heading, tag("p.dim", facts), command(report.replay), *parts, ending)


def _findings(report: Report, cards: Sequence[Element]) -> Element | None:
    return section("Findings", [*cards, *sections.gap_cards(report)] or [tag("p", "None.")])


def _run(report: Report, recording: Recording | None) -> Iterator[Element | None]:
    yield _findings(report, sections.cause_cards(report))
    yield section("Not checked", listed(report.unchecked))
    if isinstance(report, ComparedReport):
        differences = [f"{each.kind}: {each.message}" for each in report.comparison.differences]
        yield section("Against the simulation", listed(differences or ["It agrees."]))
    if isinstance(report, BubbleReport) and report.per_step:
        yield from _bubble(report, recording)
    else:
        yield from sections.run_sections(report, recording)


def _bubble(report: BubbleReport, recording: Recording | None) -> Iterator[Element | None]:
    yield _idle_time(report, recording)
    yield _against(report)
    yield section("What a step issues", _issued(report))


def _idle_time(report: BubbleReport, recording: Recording | None) -> Element | None:
    """Return the section that says how long the device idles, in which phases of the host, and what may help."""
    step = report.per_step
    idle = f"The device of {report.instance} idles {step['bubble_ms']:.2f} ms of each {step['step_ms']:.2f} ms step."
    parts = [tag("p", idle)]
    if recording and recording.steps:
        parts.append(step_lanes(recording.steps))
    if report.phases_ms:
        phases = [(name, f"{ms:.2f}") for name, ms in report.phases_ms.items()]
        parts.append(table(("While the host is in", "ms"), phases))
    if report.lines:
        rows = [(f"{each.bubble_ms:.3f}", f"{each.host_ms:.3f}", each.work, each.where) for each in report.lines[:20]]
        parts.append(table(("Bubble (ms)", "Host (ms)", "Most of it", "Line"), rows))
    for hint in report.hints:
        parts.append(tag("article.warning", tag("h3", hint.kind), tag("pre", f"{hint.message}\nat {hint.where}")))
    return section(f"The bubble ({report.timing})", parts)


def _against(report: BubbleReport) -> Element | None:
    """Return the section that compares a step with that of another target, if there is one."""
    ours, theirs = report.per_step, report.against
    if not theirs:
        return None
    counts = [(title, str(theirs[kind]), str(ours[kind])) for kind, title in TITLES.items()]
    counts.append(("Bubble (ms)", f"{theirs['bubble_ms']:.2f}", f"{ours['bubble_ms']:.2f}"))
    changes = [(f"{each.count:+}", each.op, each.where, each.source) for each in report.changes]
    tables = table(("Per step", theirs["target"], report.target), counts), table(_SITE_HEADER, changes)
    return section(f"Against {theirs['target']}", tables)


def _issued(report: BubbleReport) -> Iterator[Element]:
    """Yield a folded table for each kind of work, with the lines that issue it."""
    for kind, title in TITLES.items():
        if sites := [each for each in report.sites if each.kind == kind]:
            total = sum(each.count for each in sites)
            rows = [(str(each.count), each.op, each.where, each.source) for each in sites]
            yield tag("details", tag("summary", f"{title}: {total}"), table(_SITE_HEADER, rows))


def _matrix(report: MatrixReport) -> Iterator[Element | None]:
    anchors = {cell.name: f"cell{index}" for index, cell in enumerate(report.cells)}
    verdicts = Counter(cell.verdict for cell in report.cells)
    yield tag("p", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    yield section("Worse than the baseline", listed(f"{each.cell}: {each.what}" for each in report.regressions or ()))
    cards = []
    for finding in report.findings:
        if isinstance(finding, SharedFinding):
            links: list[Child] = []
            for name in finding.cells:
                links += [tag("a", name, href=f"#{anchors[name]}"), " "]
            cards.append(finding_card(finding, tag("p.dim", "In ", *links)))
    yield section("Findings", cards or [tag("p", "None.")])
    tables = []
    for heads, rows in grids(report.cells):
        body = []
        for name, row in rows.items():
            badges = [_badge(row.get(head), anchors) for head in heads]
            body.append([name, *badges])
        tables.append(table(("", *heads), body))
    yield section("The matrix", tables)
    if report.ranking is not None:
        yield section("Sizes", [tag("p", sizing.title(report)), table(sizing.HEADER, sizing.rows(report))])
    yield section("Cells", (_cell(cell, anchors[cell.name]) for cell in report.cells))


def _gate(report: GateReport) -> Iterator[Element | None]:
    yield tag("p", gate.headline(report))
    for sentence, lines in gate.sections(report):
        yield tag("section", tag("p", tag("b", sentence)), tag("pre", "\n".join(lines)) if lines else None)
    yield section("Findings", map(finding_card, report.findings))
    yield section("Cells", (_cell(cell, f"cell{index}") for index, cell in enumerate(report.cells)))


def _bisection(report: BisectReport) -> Iterator[Element | None]:
    yield section("The answer", [tag("pre", "\n".join(bisection.answer(report)))])
    yield section("The finding that was followed", map(finding_card, report.findings[:1]))
    rows = [(each.state, each.title, each.outcome) for each in report.steps]
    yield section("The targets that were tried", [table(("State", "Target", "Outcome"), rows)])


def _badge(cell: CellReport | None, anchors: Mapping[str, str]) -> Child:
    return tag(f"a.badge.{cell.verdict}", outcome(cell), href=f"#{anchors[cell.name]}") if cell else None


def _cell(cell: CellReport, anchor: str) -> Element:
    cards = *sections.cause_cards(cell), *sections.gap_cards(cell)
    content = tag("div", command(cell.replay), *cards, cluster_picture(cell, {}), id=anchor)  # a link to it unfolds it
    return tag(f"details.{cell.verdict}", tag("summary", f"{cell.name}: {outcome(cell)}"), content)


def _fuzz(report: FuzzReport, recordings: Sequence[Recording]) -> Iterator[Element | None]:
    yield tag("p", f"{report.seeds} seeds, and {len(report.failures)} distinct failures.")
    cards = [finding_card(finding) for finding in report.findings]
    for index, (card, failure) in enumerate(zip(cards, report.failures, strict=False)):
        card.extend([tag("p", failure.summary), tag("p", "Replay: ", tag("code", failure.replay))])
        card.extend(sections.messages(next(iter(recordings[index:]), None), report.findings[index : index + 1]))
    yield _findings(report, cards)
    fired = [(kind, str(count)) for kind, count in report.faults.items()]
    if fired:
        yield section("Faults that fired", [table(("Kind", "Times"), fired)])
    lines = [
        (tag("meter", value=each.covered, max=each.statements), f"{each.covered}/{each.statements}", each.file)
        for each in sorted(report.coverage, key=lambda each: -each.covered)
    ]
    if lines:
        yield section("The code that ran", [table(("", "Lines", "File"), lines)])
