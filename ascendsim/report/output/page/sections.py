"""This module builds the parts of a page that every kind of report may have."""

from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from ascendsim.findings import Finding, by_cause
from ascendsim.report.check import ScriptFinding
from ascendsim.report.output import capacity
from ascendsim.report.output.check import tables, with_remedy
from ascendsim.report.output.findings import actor_of, label_of, place_of, subject_of, summary_of, teller_of
from ascendsim.report.output.page.cluster import cluster_picture
from ascendsim.report.output.page.lanes import step_lanes
from ascendsim.report.output.page.markup import Child, table, tag
from ascendsim.report.output.page.plots import latency_plots
from ascendsim.report.output.page.sequence import sequence_diagram
from ascendsim.report.readers.metrics import LATENCIES
from ascendsim.report.readers.recording import Recording
from ascendsim.report.report import Report


def section(title: str, parts: Iterable[Child]) -> Element | None:
    content = [part for part in parts if part is not None]
    return tag("section", tag("h2", title), *content) if content else None


def listed(items: Iterable[str]) -> Iterator[Element]:
    if entries := [tag("li", item) for item in items]:
        yield tag("ul", *entries)


def command(text: str | None) -> Element | None:
    return tag("p", "Replay: ", tag("code", text)) if text else None


def finding_card(finding: Finding, *more: Child, effects: Sequence[Finding] = ()) -> Element:
    label, teller = label_of(finding), teller_of(finding, effects)
    callers = "\n".join(f"from {frame}" for frame in reversed(finding.stack[-6:-1]) if not finding.refusal)
    named = [where for where in finding.sources if where in finding.message and where != finding.where]
    places = [part for where in filter(None, [*named, finding.where]) for part in _place(finding, where)]
    return tag(
        f"article.{label}",
        tag("h3", f"{label}: {finding.check}{subject_of(finding)}"),
        tag("pre", with_remedy(finding)),
        tag("pre.excerpt", finding.excerpt) if isinstance(finding, ScriptFinding) and finding.excerpt else None,
        *places,
        tag("pre.dim", callers) if callers else None,
        *listed(summary_of(each, finding) for each in effects),
        *([tag("h4", "How it came to this"), _story(teller)] if teller else []),
        *more,
    )


def _place(finding: Finding, where: str) -> list[Element | None]:
    return [tag("pre", "at ", tag("b", where)), _source(finding, where)]


def _source(finding: Finding, where: str | None) -> Element | None:
    return tag("pre.excerpt", finding.sources[where]) if where in finding.sources else None


def _story(finding: Finding) -> Element:
    items = []
    for moment in finding.story:
        frames = *(f"from {each}" for each in moment.callers), *(f"queued by {each}" for each in moment.queued_by)
        callers = "\n".join(frames)
        source = _source(finding, moment.where), tag("pre.dim", callers) if callers else None
        place = tag("details", tag("summary", tag("code", place_of(moment))), *source) if moment.where else None
        items.append(tag("li", tag("span.dim", f"{moment.time_s:.4f} s, {actor_of(moment)}: "), moment.what, place))
    return tag("ol.story", *items)


def cause_cards(report: Report) -> list[Element]:
    return [finding_card(cause, effects=effects) for cause, effects in by_cause(report.findings)]


def gap_cards(report: Report) -> Iterator[Element]:
    for gap in report.unsupported:
        detail = gap.statement + (f"\nat {gap.where}" if gap.where else "")
        detail += f"\n{gap.meaning}" if gap.traceback or gap.remedy else ""
        yield tag(
            "article.unsupported", tag("h3", "unsupported: this says nothing about the target"), tag("pre", detail)
        )


def messages(recording: Recording | None, findings: Iterable[Finding]) -> Iterator[Element]:
    errors = [each for each in findings if each.severity == "error"]
    finding = teller_of(errors[0], errors[1:]) or errors[0] if errors else None
    if recording and (story := recording.story(finding)):
        left_out = f" {story.skipped} more are left out." if story.skipped else ""
        caveat = "A socket message or a transfer may belong to another request on the same instances."
        marks = " The numbers mark the events of the finding's story." if finding and finding.story else ""
        yield tag("p.dim", f"The messages of request {story.request}. {caveat}{left_out}{marks}")
        yield sequence_diagram(story, finding)


def run_sections(report: Report, recording: Recording | None) -> Iterator[Element | None]:
    yield section("A request", messages(recording, report.findings))
    yield section("The cluster", [cluster_picture(report, recording.hosts if recording else {})])
    if report.capacity:
        yield section(
            "Capacity", [tag("p.dim", capacity.TITLE), table(capacity.HEADER, capacity.rows(report.capacity))]
        )
    for title, header, own_rows in tables(report):
        yield section(title, [table(header, own_rows)])
    if recording and (steps := recording.steps):
        about = (
            f"{steps[0].process} of {steps[0].instance}, decoding a batch of {steps[0].requests}. Red is the bubble."
        )
        yield section("Host and device", [tag("p.dim", about), step_lanes(steps)])
    if (metrics := report.metrics).get("completed"):
        figures = ("mean", "median", "p99")
        rows = ([name.upper(), *(f"{metrics[f'{each}_{name}_ms']:.2f}" for each in figures)] for name in LATENCIES)
        totals = f"{metrics['completed']} requests completed, and {metrics['failed']} failed."
        plots = latency_plots(recording.latencies) if recording and recording.latencies else None
        yield section(f"Latency ({report.timing})", [tag("p", totals), plots, table(("ms", *figures), rows)])
