"""This module sorts failing seeds by cause.

A symptom with a line is one cause, whichever fault leads to it. Any other cause is a symptom, and what must go wrong
for it. Faults that look the same to the target count as one.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ascendsim.fuzz.cases import Case
from ascendsim.fuzz.execute import FuzzTarget, Outcome
from ascendsim.fuzz.shrinking import RunCase, confirm, shrink
from ascendsim.parallel.executor import JobContext
from ascendsim.protocol.fault_kinds import KINDS

_SMALL_ENOUGH = 3  # A confirmed failure with so few requests is good enough to report.
_SEEDS_TRIED = 3  # Until then, so many seeds of one cause are shrunk.


def _mishaps(outcome: Outcome) -> set[str]:
    """Return what has gone wrong in a run, as the target sees it."""
    fired = [name for name in outcome.seen.fired if not KINDS[name].changes_only_timing]
    return {KINDS[name].looks_like or name for name in fired}


@dataclass(frozen=True)
class Cause:
    """A cause is one bug that the fuzzer has found, with all the seeds that show it."""

    outcome: Outcome  # the smallest
    seeds: tuple[int, ...]
    shrunk: bool = False
    confirmed: bool | None = None  # None: the real runner did not, or cannot, run it

    def explains(self, other: Outcome) -> bool:
        """Return whether the other failure has this cause too. The module's docstring has the rule."""
        return other.symptom == self.outcome.symptom and (other.has_line or _mishaps(self.outcome) <= _mishaps(other))


def examine(fuzz_target: FuzzTarget, deadline_s: float, job_context: JobContext, failures: Sequence[Outcome]) -> Cause:
    """Shrink the first of these failures. Return its cause, with the seeds of all the failures that it explains."""

    def run_case(case: Case) -> Outcome | None:
        return fuzz_target.run_case(job_context, case) if time.time() < deadline_s else None

    cause = Cause(shrink(failures[0], run_case), (), shrunk=time.time() < deadline_s)
    explained = [failures[0], *filter(cause.explains, failures[1:])]
    best = cause = _confirmed(cause, run_case)
    for other in explained[1:_SEEDS_TRIED]:
        if _rank(best) <= (False, _SMALL_ENOUGH):
            break
        smaller = shrink(other, run_case)
        if cause.explains(smaller):
            candidate = _confirmed(replace(cause, outcome=smaller), run_case)
            best = min(best, candidate, key=_rank)
    return replace(best, seeds=tuple(each.case.seed for each in explained))


def distinct(causes: Sequence[Cause]) -> list[Cause]:
    """Merge causes. If another cause explains a cause with fewer kinds of fault, the two are the same."""
    kept: list[Cause] = []
    for cause in sorted(causes, key=lambda each: (len(each.outcome.seen.fired), each.seeds)):
        index = next((index for index, other in enumerate(kept) if other.explains(cause.outcome)), None)
        if index is None:
            kept.append(cause)
        else:
            kept[index] = replace(kept[index], seeds=tuple(sorted(kept[index].seeds + cause.seeds)))
    return kept


def _confirmed(cause: Cause, run_case: RunCase) -> Cause:
    """Return the cause, with whether the real runner shows it too."""
    real = cause.outcome if cause.outcome.case.runner == "real" else confirm(cause.outcome, run_case)
    if real and real.symptom == cause.outcome.symptom:
        return replace(cause, outcome=real, confirmed=True)
    return replace(cause, confirmed=None if real is None or real.report.unsupported else False)


def _rank(cause: Cause) -> tuple[bool, int]:
    """Return a sort key. A cause that the real runner did not show is worst, and fewer requests are better."""
    return cause.confirmed is False, len(cause.outcome.case.arrivals)
