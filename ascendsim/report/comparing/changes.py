"""This module says what changed between two reports of one command, for `--watch`."""

from collections.abc import Hashable, Iterator

from ascendsim.report.bubble import BubbleReport
from ascendsim.report.report import Report


def changes(old: Report, new: Report) -> list[str]:
    lines = [f"The verdict changed from {old.verdict} to {new.verdict}."] if old.verdict != new.verdict else []
    before, after = _problems(old), _problems(new)
    lines += [f"Gone: {text}" for cause, text in before.items() if cause not in after]
    lines += [f"New: {text}" for cause, text in after.items() if cause not in before]
    if isinstance(old, BubbleReport) and isinstance(new, BubbleReport):
        lines += _steps(old, new)
    if lines:
        return lines
    run = "the run is the same" if old.digest == new.digest else "the run's events differ"
    return [f"The verdict is still {new.verdict}, with the same findings, and {run}."]


def _problems(report: Report) -> dict[Hashable, str]:
    """Return a line for each cause."""
    problems: dict[Hashable, str] = {}
    for finding in report.findings:
        cause = finding.identity("file")
        place = f" in {finding.instance}" if finding.instance else ""
        problems.setdefault(cause, f"{finding.check} {finding.severity}{place}: {finding.message.splitlines()[0]}")
    return problems | {gap.what: f"unsupported: {gap.what.splitlines()[0]}" for gap in report.unsupported}


def _steps(old: BubbleReport, new: BubbleReport) -> Iterator[str]:
    for name in new.per_step:
        before, after = (f"{report.per_step.get(name, 0):.4g}" for report in (old, new))
        if old.per_step and before != after and name not in ("steps", "bubble_share"):
            yield f"In each step, {name} went from {before} to {after}."
