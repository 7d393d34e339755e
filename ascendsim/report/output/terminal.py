"""This module prints a report: the verdict, the findings, the tables that matter, and how to replay it."""

import io
import unicodedata
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from ascendsim.findings import Finding, Gap, by_cause
from ascendsim.protocol.notes import SHORT_FORMS
from ascendsim.report.check import CheckReport
from ascendsim.report.output import capacity
from ascendsim.report.output.check import tables
from ascendsim.report.output.findings import lines_of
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
_OF_SOCKETS = ("address-clash", "no-listener")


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

    def __init__(self, console: Console, *, details: bool = False) -> None:
        self._console, self.details = console, details

    def line(self, *parts: str | tuple[str, str]) -> None:
        styled = ((part, "") if isinstance(part, str) else part for part in parts)
        self._console.print(Text.assemble(*((plain(text), style) for text, style in styled)), soft_wrap=True)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        for index, row in enumerate(columns([header, *rows])):
            self.line((row, "" if index else "bold"))

    def verdict(self, report: Report, rest: str = "") -> None:
        style = f"bold {STYLES[report.verdict]}"
        self.line((report.verdict.upper(), style), f"  {report.scenario} on vllm-ascend {report.target}{rest}")

    def finding(self, finding: Finding, effects: Sequence[Finding] = ()) -> None:
        self.line()
        for part in lines_of(finding, effects, details=self.details):
            self.line(part)

    def findings(self, findings: Sequence[Finding]) -> None:
        for cause, effects in by_cause(findings):
            self.finding(cause, effects)

    def notes(self, notes: Sequence[str]) -> None:
        usual = [] if self.details else [note for note in notes if note in SHORT_FORMS]
        for note in notes:
            if note not in usual:
                self.line((f"Note: {note}", "dim"))
        if usual:
            self.line((f"Note: This ran with {'; '.join(SHORT_FORMS[note] for note in usual)}.", "dim"))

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

    def conclusion(self, report: Report) -> None:
        """Repeat the answer, for a reader who sees only the end."""
        causes = [cause for cause, _ in by_cause(report.findings) if cause.severity == "error"]
        places = [each.check + (f" on {each.instance}" if each.instance else "") for each in causes]
        reason = ", ".join(dict.fromkeys(places)) or "".join(
            gap.what.partition("\n")[0] for gap in report.unsupported[:1]
        )
        self.line(
            (report.verdict.upper(), f"bold {STYLES[report.verdict]}"), f": {reason}" if reason else report.qualifier
        )


def as_text(report: Report) -> str:
    stream = io.StringIO()
    print_report(report, Console(file=stream, color_system=None, highlight=False), details=True)
    return stream.getvalue()


def print_report(report: Report, console: Console, *, details: bool = False) -> None:
    out = Printer(console, details=details)
    line = out.line
    out.verdict(report, report.qualifier)
    out.findings(report.findings)
    for gap in report.unsupported:
        out.gap(gap)
    _print_tables(report, out)
    line()
    if report.metrics.get("completed") or report.metrics.get("failed"):
        line(_requests(report))
    out.notes(report.notes)
    if report.unchecked and details:
        line(("Not checked:", "bold"))
        line(_indent("\n".join(report.unchecked)))
    elif report.unchecked:
        line(("Not checked: ", "bold"), "; ".join(report.unchecked))
    out.footer(report)
    out.conclusion(report)


def _print_tables(report: Report, out: Printer) -> None:
    """Print the tables that answer the command's question, and those that bear on a finding."""
    is_check, passes = isinstance(report, CheckReport), report.verdict == "pass"
    errors = [each for each in report.findings if each.severity == "error"]
    is_memory = any(
        each.code == "device-full" or vars(each.details).get("topic") == "kv-cache-memory" for each in errors
    )
    if report.sockets and (out.details or any(each.code in _OF_SOCKETS for each in errors)):
        out.line()
        sockets = [(s.instance, s.process, s.type, s.mode, s.address, str(s.messages)) for s in report.sockets]
        out.table(("Instance", "Process", "Type", "Mode", "Address", "Messages"), sockets)
    if report.capacity and (out.details or is_memory or (is_check and not errors)):
        out.line()
        out.line(f"{capacity.TITLE}:")
        out.table(capacity.HEADER, capacity.rows(report.capacity))
    for title, header, rows in tables(report, with_firewall=out.details or not errors):
        out.line()
        out.line(f"{title}:")
        out.table(header, rows)
    asks_for_times = (passes and not is_check) or any(each.check == "slo" for each in errors)
    if report.metrics.get("completed") and (out.details or asks_for_times):
        out.line()
        for row in _serving(report):
            out.line(row)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align the rows like the output of `ss`. Nothing is cut or wrapped, so that an address can be copied."""
    shown = [list(map(plain, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*shown, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in shown]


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
