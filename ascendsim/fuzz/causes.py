"""Sorts failing seeds by cause. A cause is a symptom, and the kinds of fault that it takes."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ascendsim.crew.crew import Bench
from ascendsim.fuzz.cases import Case
from ascendsim.fuzz.playing import Outcome, Subject
from ascendsim.fuzz.shrinking import Play, confirm, shrink

_SMALL_ENOUGH, _SEEDS_TRIED = 3, 3


@dataclass(frozen=True)
class Cause:
    outcome: Outcome  # the smallest
    seeds: tuple[int, ...]
    shrunk: bool = False
    confirmed: bool | None = None  # None: the real runner did not, or cannot, run it

    def explains(self, other: Outcome) -> bool:
        return other.symptom == self.outcome.symptom and self.outcome.seen.fired.keys() <= other.seen.fired.keys()


def examine(subject: Subject, deadline_s: float, bench: Bench, failures: Sequence[Outcome]) -> Cause:
    """The cause of the first of these failures, with the seeds of all that it explains."""

    def play(case: Case) -> Outcome | None:
        return subject.play(bench, case) if time.time() < deadline_s else None

    cause = Cause(shrink(failures[0], play), (), shrunk=time.time() < deadline_s)
    explained = [failures[0], *filter(cause.explains, failures[1:])]
    best = cause = _confirmed(cause, play)
    for other in explained[1:_SEEDS_TRIED]:
        if _rank(best) > (False, _SMALL_ENOUGH) and cause.explains(smaller := shrink(other, play)):
            best = min(best, _confirmed(replace(cause, outcome=smaller), play), key=_rank)
    return replace(best, seeds=tuple(each.case.seed for each in explained))


def distinct(causes: Sequence[Cause]) -> list[Cause]:
    """One that another explains with fewer kinds of fault was only shrunk less far."""
    kept: list[Cause] = []
    for cause in sorted(causes, key=lambda each: (len(each.outcome.seen.fired), each.seeds)):
        index = next((index for index, other in enumerate(kept) if other.explains(cause.outcome)), None)
        if index is None:
            kept.append(cause)
        else:
            kept[index] = replace(kept[index], seeds=tuple(sorted(kept[index].seeds + cause.seeds)))
    return kept


def _confirmed(cause: Cause, play: Play) -> Cause:
    real = cause.outcome if cause.outcome.case.runner == "real" else confirm(cause.outcome, play)
    if real and real.symptom == cause.outcome.symptom:
        return replace(cause, outcome=real, confirmed=True)
    return replace(cause, confirmed=None if real is None or real.report.unsupported else False)


def _rank(cause: Cause) -> tuple[bool, int]:
    return cause.confirmed is False, len(cause.outcome.case.arrivals)
