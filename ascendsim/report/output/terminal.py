"""This module prints a report: the verdict, the findings, the sockets, and the command that replays it."""

import io
import unicodedata
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from ascendsim.findings import Finding, Gap, by_crash
from ascendsim.report.output import capacity
from ascendsim.report.output.check import tables, with_remedy
from ascendsim.report.readers.metrics import LATENCIES
from ascendsim.report.report import Report

STYLES = {
    "pass": "green",
    "fail": "red",
    "refused": "red",
    "unsupported": "yellow",
    "error": "red",
    "warning": "yellow",
}
_CALLERS_SHOWN = 3


def plain(text: str) -> str:
    """Escape the characters that could control a terminal, in text from a scenario or a target."""
    return "".join(
        repr(character)[1:-1]
        if character != "\n" and unicodedata.category(character) in ("Cc", "Cf", "Cs", "Cn")
        else character
        for character in text
    )


class Printer:
    """A printer writes the parts of a report to a terminal. It never treats the target's text as markup."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def line(self, *parts: str | tuple[str, str]) -> None:
        styled = ((part, "") if isinstance(part, str) else part for part in parts)
        self._console.print(Text.assemble(*((plain(text), style) for text, style in styled)), soft_wrap=True)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        for index, row in enumerate(columns([header, *rows])):
            self.line((row, "" if index else "bold"))

    def verdict(self, report: Report, rest: str = "") -> None:
        style = f"bold {STYLES[report.verdict]}"
        self.line((report.verdict.upper(), style), f"  {report.scenario} on vllm-ascend {report.target}{rest}")

    def finding(self, finding: Finding) -> None:
        self.line()
        label = "refused" if finding.refusal else finding.severity
        self.line((f"{label}: {finding.check}", STYLES[label]), _subject(finding))
        self.line(_indent(with_remedy(finding)))
        if finding.where:
            self.line("  at ", (finding.where, "bold"))
        for frame in () if finding.refusal else reversed(finding.stack[-1 - _CALLERS_SHOWN : -1]):
            self.line((f"  from {frame}", "dim"))

    def findings(self, findings: Sequence[Finding]) -> None:
        for finding, consequences in by_crash(findings):
            self.finding(finding)
            for each in consequences:
                self.line((f"  then {each.check}{_subject(each)}: {each.message.splitlines()[0]}", "dim"))

    def gap(self, gap: Gap) -> None:
        self.line()
        self.line(("unsupported", "yellow"), f" on {gap.instance}" if gap.instance else "")
        self.line(_indent(gap.statement))
        if gap.where:
            self.line("  at ", (gap.where, "bold"))
        self.line(_indent(gap.meaning))

    def footer(self, report: Report) -> None:
        if report.vllm:
            text = f"vLLM {report.vllm}, {report.backend} backend, {report.runner} runner, digest {report.digest}"
            self.line((text, "dim"))
        if report.logs:
            self.line("Logs: ", report.logs)
        if report.replay:
            self.line("Replay: ", (report.replay, "bold"))


def as_text(report: Report) -> str:
    stream = io.StringIO()
    print_report(report, Console(file=stream, color_system=None, highlight=False))
    return stream.getvalue()


def print_report(report: Report, console: Console) -> None:
    out = Printer(console)
    line = out.line
    out.verdict(report, report.qualifier)
    out.findings(report.findings)
    for gap in report.unsupported:
        out.gap(gap)
    if report.sockets:
        line()
        sockets = [(s.instance, s.process, s.type, s.mode, s.address, str(s.messages)) for s in report.sockets]
        out.table(("Instance", "Process", "Type", "Mode", "Address", "Messages"), sockets)
    if report.capacity:
        line()
        line(f"{capacity.TITLE}:")
        out.table(capacity.HEADER, capacity.rows(report.capacity))
    for title, header, rows in tables(report):
        line()
        line(f"{title}:")
        out.table(header, rows)
    line()
    if report.metrics.get("completed") or report.metrics.get("failed"):
        line(_requests(report))
    if report.metrics.get("completed"):
        for row in _serving(report):
            line(row)
        line()
    for note in report.notes:
        line((f"Note: {note}", "dim"))
    if report.unchecked:
        line(("Not checked:", "bold"))
        line(_indent("\n".join(report.unchecked)))
    out.footer(report)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align the rows like the output of `ss`. Nothing is cut or wrapped, so that an address can be copied."""
    shown = [list(map(plain, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*shown, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in shown]


def _subject(finding: Finding) -> str:
    return f" on {finding.instance}, at {finding.time_s:.3f} s" if finding.instance else ""


def _indent(text: str) -> str:
    return "\n".join(f"  {line}" for line in text.splitlines())


def _requests(report: Report) -> str:
    metrics = report.metrics
    text = f"{metrics['completed']} requests completed, {metrics['failed']} failed"
    if metrics["rejected"]:
        text += f" ({metrics['rejected']} rejected on arrival)"
    return text + "."


def _serving(report: Report) -> list[str]:
    metrics = report.metrics
    totals = {
        "Benchmark duration (s)": "duration",
        "Request throughput (req/s)": "request_throughput",
        "Request goodput (req/s)": "request_goodput",
        "Output token throughput (tok/s)": "output_throughput",
        "Total token throughput (tok/s)": "total_token_throughput",
    }
    latencies = [
        (f"{name.upper()} (ms)", *(f"{metrics[f'{figure}_{name}_ms']:9.2f}" for figure in ("mean", "median", "p99")))
        for name in LATENCIES
    ]
    rows = [(f"Serving ({report.timing})", "     Mean", "   Median", "      P99"), *latencies]
    return columns(
        [*rows, *((label, f"{metrics[key]:9.2f}", "", "") for label, key in totals.items() if key in metrics)]
    )
