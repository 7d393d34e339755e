"""This module measures the idle time of a real profile. Kernels overlap, so the busy time is their union."""

import heapq
import itertools
import re
from collections import Counter
from collections.abc import Sequence

from ascendsim.report.idle import IdleInterval, IdleReport, Kernel

_GAPS_KEPT = 10
_SAMPLER = re.compile("argmax|gumbel", re.IGNORECASE)  # it runs once a step
_FEWEST_STEPS = 4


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
        gaps=[
            IdleInterval((at - origin_ns) / 1000, idle / 1000, *names)
            for idle, at, *names in sorted(largest, reverse=True)
        ],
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
