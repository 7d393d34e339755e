"""This module shrinks a failing case while it keeps its symptom. The real runner then tries to confirm it."""

import itertools
import random
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from ascendsim.fuzz.cases import GREEDY, Case
from ascendsim.fuzz.execute import Outcome
from ascendsim.scenario.faults import Abort, AnyFault, Delay, Failure, Kill, PartialTransfer, Timed

RunCase = Callable[[Case], Outcome | None]  # None once the time is up

_MOST_RUNS = 80
_REAL_RUNS = 12


def shrink(failed: Outcome, run_case: RunCase) -> Outcome:
    """Return the smallest failure found that has the same symptom.

    Each pass offers smaller cases, and starts again from each one that still fails. Shrinking ends when no pass helps,
    after `_MOST_RUNS` runs, or when the time is up.
    """
    tried = {failed.case}
    while True:
        before = failed
        for smaller in (_fewer_kinds, _fewer_faults, _fewer_requests, _plainer):
            candidates = smaller(failed.case)
            while case := next((each for each in candidates if each not in tried), None):
                tried.add(case)
                outcome = run_case(case) if len(tried) <= _MOST_RUNS else None
                if outcome is None:
                    return failed
                if outcome.symptom == failed.symptom:
                    failed = outcome
                    candidates = smaller(case)
        if failed is before:
            return failed


def confirm(failed: Outcome, run_case: RunCase) -> Outcome | None:
    """Return the run in which the real runner has the same symptom, or else its last run.

    The real runner's steps take other times, so nearby timings are tried too.
    """
    outcome = None
    for case in itertools.islice(_nearby(replace(failed.case, runner="real")), _REAL_RUNS):
        outcome = run_case(case)
        if outcome is None or outcome.symptom == failed.symptom or outcome.report.unsupported:
            break
    return outcome


def _fewer_kinds(case: Case) -> Iterator[Case]:
    """Yield the case without each special form of request, and then without each kind of fault."""
    yield replace(case, sampling=GREEDY)
    yield replace(case, turns=1)
    yield replace(case, prompt="text")
    yield replace(case, stream=True)
    for kind in dict.fromkeys(fault.kind for fault in case.faults):
        yield replace(case, faults=tuple(fault for fault in case.faults if fault.kind != kind))


def _fewer_faults(case: Case) -> Iterator[Case]:
    for gone in _cuts(len(case.faults)):
        yield replace(case, faults=tuple(fault for index, fault in enumerate(case.faults) if index not in gone))


def _fewer_requests(case: Case) -> Iterator[Case]:
    """Yield the case without some of its requests. A request that has an abort is only removed by itself."""
    aborted = {fault.request for fault in case.faults if isinstance(fault, Abort)}
    has_counted_fault = any(isinstance(fault, Failure | Delay | PartialTransfer) for fault in case.faults)
    for cut in _cuts(len(case.arrivals)):
        gone = set(cut)
        if len(cut) > 1:
            gone -= aborted
        if not gone or len(gone) == len(case.arrivals):
            continue
        yield _without(case, gone, shift=0)
        if has_counted_fault:
            # Each request that is gone may have made some of the moves that a fault counts.
            for shift in (len(gone), 2 * len(gone), 1000):
                yield _without(case, gone, shift)


def _cuts(count: int) -> Iterator[range]:
    """Yield the ranges to remove: halves, then quarters and so on, each starting from the end."""
    sizes = [max(1, count // parts) for parts in (2, 4, 8, 16)]
    for size in dict.fromkeys(sizes):
        for end in range(count, 0, -size):
            yield range(max(0, end - size), end)


def _without(case: Case, gone: Collection[int], shift: int) -> Case:
    """Return the case without these requests. Aborts follow their requests, and each `nth` falls by `shift`."""
    kept = [index for index in range(len(case.arrivals)) if index not in gone]
    faults: list[AnyFault] = []
    for fault in case.faults:
        if isinstance(fault, Abort):
            if fault.request in kept:
                faults.append(fault.model_copy(update={"request": kept.index(fault.request)}))
        elif isinstance(fault, Failure | Delay | PartialTransfer):
            faults.append(fault.model_copy(update={"nth": max(1, fault.nth - shift)}))
        else:
            faults.append(fault)
    return replace(case, arrivals=tuple(case.arrivals[index] for index in kept), faults=tuple(faults))


def _plainer(case: Case) -> Iterator[Case]:
    """Yield the case with the usual size, without a fault's delay, starting at time 0, or with three requests."""
    yield replace(case, size="as-given")
    for index, fault in enumerate(case.faults):
        if isinstance(fault, Abort | Kill):
            plain = type(fault).model_validate(fault.model_dump(exclude={"after", "restart_after"}))
            yield replace(case, faults=(*case.faults[:index], plain, *case.faults[index + 1 :]))
    yield _stretched(case, 1, -case.arrivals[0].at)
    # Some requests can only go together.
    requests = range(len(case.arrivals))
    aborted = {fault.request for fault in case.faults if isinstance(fault, Abort)}
    if len(requests) > 3:
        for kept in itertools.combinations(requests, 3):
            if aborted.issubset(kept):
                yield _without(case, set(requests) - set(kept), shift=0)


def _stretched(case: Case, factor: float, shift_s: float = 0, delays: float = 1) -> Case:
    """Return the case with its times scaled by `factor` and then shifted. `delays` scales the delays of aborts."""

    def moved(at: float) -> float:
        return max(0, round(at * factor + shift_s, 5))

    def changed(fault: AnyFault) -> AnyFault:
        if isinstance(fault, Abort) and fault.after:
            return fault.model_copy(update={"after": round(fault.after * delays, 5)})
        return fault.model_copy(update={"at": moved(fault.at)}) if isinstance(fault, Timed) else fault

    arrivals = tuple(each.model_copy(update={"at": moved(each.at)}) for each in case.arrivals)
    return replace(case, arrivals=arrivals, faults=tuple(map(changed, case.faults)))


def _nearby(case: Case) -> Iterator[Case]:
    """Yield the case, and then endless copies of it with slightly different timings."""
    rng = random.Random(case.seed)
    yield case
    while True:
        yield _stretched(case, rng.lognormvariate(0, 0.4), delays=rng.lognormvariate(0, 0.5))
