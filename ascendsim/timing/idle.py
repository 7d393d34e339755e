"""The idle time of a real profile. Kernels overlap, so busy time is their union."""

import heapq
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rich.console import Console

from ascendsim.report.terminal import Printer, columns
from ascendsim.timing.profiles import Kernel

_GAPS_KEPT = 10
_SAMPLER = re.compile("argmax|gumbel", re.IGNORECASE)  # it runs once a step
_FEWEST_STEPS = 4


@dataclass(frozen=True)
class Gap:
    at_us: float  # since the first kernel
    idle_us: float
    after: str
    before: str


@dataclass(frozen=True, kw_only=True)
class IdleReport:
    version: int = 1
    profile: str
    timing: str = "measured"
    kernels: int
    span_us: float
    busy_us: float
    idle_us: float
    per_step: dict[str, float] | None  # None if steps cannot be told
    gaps: list[Gap]
    idle_before_us: dict[str, float]  # by kernel

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def account(name: str, kernels: Sequence[Kernel]) -> IdleReport:
    origin_ns, last, idle_ns = kernels[0].start_ns, kernels[0], 0
    largest: list[tuple[int, int, str, str]] = []
    before: Counter[str] = Counter()
    marks: list[tuple[int, int]] = []  # at each step's end: the time, and the idle time so far
    is_sampler: dict[str, bool] = {}
    for kernel in kernels:
        if (gap_ns := kernel.start_ns - last.end_ns) > 0:
            idle_ns += gap_ns
            before[kernel.name] += gap_ns
            push = heapq.heappush if len(largest) < _GAPS_KEPT else heapq.heappushpop
            push(largest, (gap_ns, last.end_ns, last.name, kernel.name))
        if kernel.end_ns > last.end_ns:
            last = kernel
        if kernel.name not in is_sampler:
            is_sampler[kernel.name] = bool(_SAMPLER.search(kernel.name)) and "pool" not in kernel.name.lower()
        if is_sampler[kernel.name] and kernel.name == next(name for name in is_sampler if is_sampler[name]):
            marks.append((kernel.start_ns, idle_ns))
    span_ns = last.end_ns - origin_ns
    return IdleReport(
        profile=name,
        kernels=len(kernels),
        span_us=span_ns / 1000,
        busy_us=(span_ns - idle_ns) / 1000,
        idle_us=idle_ns / 1000,
        per_step=_median_step(marks),
        gaps=[Gap((at - origin_ns) / 1000, idle / 1000, *names) for idle, at, *names in sorted(largest, reverse=True)],
        idle_before_us={name: idle / 1000 for name, idle in before.most_common(_GAPS_KEPT)},
    )


def _median_step(marks: list[tuple[int, int]]) -> dict[str, float] | None:
    steps = sorted((end[0] - start[0], end[1] - start[1]) for start, end in itertools.pairwise(marks))
    if len(steps) < _FEWEST_STEPS:
        return None
    step_ns, idle_ns = steps[len(steps) // 2]
    return {
        "steps": len(steps),
        "step_ms": step_ns / 1e6,
        "bubble_ms": idle_ns / 1e6,
        "bubble_share": idle_ns / max(1, step_ns),
    }


def print_idle(report: IdleReport, console: Console) -> None:
    out = Printer(console)
    share = report.idle_us / report.span_us if report.span_us else 0
    out.line(
        "The device idles ",
        (f"{share:.1%} of the time", "bold"),
        f" in {report.profile} (measured, {report.kernels} kernels).",
    )
    out.line(f"Span {report.span_us:.3f} us, busy {report.busy_us:.3f} us, idle {report.idle_us:.3f} us.")
    if step := report.per_step:
        out.line(
            f"The median of {step['steps']} steps: {step['step_ms']:.2f} ms, {step['bubble_ms']:.2f} ms of it idle."
        )
    gaps = [(f"{gap.idle_us:12.3f}", f"{gap.at_us:14.3f}", gap.after, gap.before) for gap in report.gaps]
    totals = [(f"{idle_us:12.3f}", name) for name, idle_us in report.idle_before_us.items()]
    for header, rows in (
        (("    Gap (us)", "       At (us)", "After", "Before"), gaps),
        (("   Idle (us)", "In all, before"), totals),
    ):
        if rows:
            title, *lines = columns([header, *rows])
            out.line()
            out.line((title, "bold"))
            for line in lines:
                out.line(line)
