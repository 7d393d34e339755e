"""Prints a report: the verdict, the findings, the sockets, and the command that replays it."""

import unicodedata
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ascendsim.report.report import Finding, Report

_STYLES = {
    "pass": "green",
    "fail": "red",
    "refused": "red",
    "unsupported": "yellow",
    "error": "red",
    "warning": "yellow",
}
_CALLERS_SHOWN = 3


def plain(text: str) -> str:
    """Text from a scenario or a target, with whatever could steer a terminal spelt out."""
    return "".join(
        repr(character)[1:-1]
        if character != "\n" and unicodedata.category(character) in ("Cc", "Cf", "Cs")
        else character
        for character in text
    )


def print_report(report: Report, console: Console) -> None:
    def line(*parts: str | tuple[str, str]) -> None:
        styled = ((part, "") if isinstance(part, str) else part for part in parts)
        console.print(Text.assemble(*((plain(text), style) for text, style in styled)), soft_wrap=True)

    line(
        (report.verdict.upper(), f"bold {_STYLES[report.verdict]}"),
        f"  {report.scenario} on vllm-ascend {report.target}",
    )
    for finding in report.findings:
        line()
        line((f"{finding.severity}: {finding.check}", _STYLES[finding.severity]), _subject(finding))
        line(_indent(finding.message))
        if finding.where:
            line("  at ", (finding.where, "bold"))
        for frame in reversed(finding.stack[-1 - _CALLERS_SHOWN : -1]):
            line((f"  from {frame}", "dim"))
    for gap in report.unsupported:
        line()
        line(("unsupported", "yellow"), f" on {gap.instance}" if gap.instance else "")
        line(_indent(f"ascendsim does not model {gap.what}"))
        if gap.where:
            line("  at ", (gap.where, "bold"))
        line("  This is a gap in ascendsim, and says nothing about the target.")
    if report.sockets:
        line()
        header, *rows = columns(
            [("Instance", "Process", "Type", "Mode", "Address", "Messages")]
            + [(s.instance, s.process, s.type, s.mode, s.address, str(s.messages)) for s in report.sockets]
        )
        line((header, "bold"))
        for row in rows:
            line(row)
    line()
    if report.metrics.get("completed") or report.metrics.get("failed"):
        line(_requests(report))
    for note in report.notes:
        line((f"Note: {note}", "dim"))
    if report.vllm:
        line((f"vLLM {report.vllm}, {report.backend} backend, {report.runner} runner, digest {report.digest}", "dim"))
    if report.replay:
        line("Replay: ", (report.replay, "bold"))


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned like the output of `ss`. Nothing is cut or wrapped, so that an address can be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def _subject(finding: Finding) -> str:
    return f" on {finding.instance}, at {finding.time_s:.3f} s" if finding.instance else ""


def _indent(text: str) -> str:
    return "\n".join(f"  {line}" for line in text.splitlines())


def _requests(report: Report) -> str:
    metrics = report.metrics
    text = f"{metrics['completed']} requests completed, {metrics['failed']} failed"
    if metrics["rejected"]:
        text += f" ({metrics['rejected']} rejected on arrival)"
    if metrics["completed"]:
        text += f". Mean TTFT {metrics['mean_ttft_ms']:.1f} ms, TPOT {metrics['mean_tpot_ms']:.1f} ms ({report.timing})"
    return text + "."
