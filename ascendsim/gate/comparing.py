"""This module runs one cell on the target, and on the base too if the target may have got worse."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ascendsim.gate import outcomes
from ascendsim.gate.change import UNTOUCHED, Change
from ascendsim.gate.outcomes import Outcome
from ascendsim.matrix.cells import Cell
from ascendsim.parallel.executor import JobContext
from ascendsim.replay.options import Options
from ascendsim.report.comparing.baseline import worse_in
from ascendsim.report.matrix import CellReport, Regression
from ascendsim.scenario.faults import ThreadSwitches

_STALLS = ("syncs", "d2h_copies")  # These leave the device idle. More of the other counts is only reported.
_REPORTED = ("h2d_copies", "device_ops", "host_ops")
_OTHER_TIMINGS = 3


@dataclass(frozen=True)
class Compared:
    """This is one cell's run on the target, its run on the base if there was one, and what differs."""

    report: CellReport
    target: Outcome
    base: Outcome | None
    touched: float
    worse: tuple[Regression, ...] = ()
    costlier: tuple[Regression, ...] = ()
    is_lost: bool = False  # The base got a verdict, and the target needs something that we do not model.


@dataclass(frozen=True)
class Comparison:
    """A comparison is the job that an executor runs for each cell."""

    target: Options
    base: Options
    change: Change

    def __call__(self, job_context: JobContext, item: tuple[Cell, Outcome | None]) -> Compared:
        """Compare one cell. It comes with the base's outcome, if an earlier gate has kept that."""
        cell, base = item
        report, own = outcomes.run(cell, self.target, job_context)
        touched = self.change.touched(own.reach(self.change.files), "target")
        if base is None and self._needs_the_base(report, own, touched):
            _, base = outcomes.run(cell, self.base, job_context)

        def base_with_other_timings() -> Iterator[Outcome]:
            if not cell.scenario.faults:
                return
            for seed in range(_OTHER_TIMINGS):
                _, outcome = outcomes.run(_retimed(cell, seed), self.base, job_context)
                yield outcome

        return compare(Compared(report, own, base, touched), base_with_other_timings())

    def _needs_the_base(self, report: CellReport, own: Outcome, touched: float) -> bool:
        """Return whether this cell may have got worse, so that a run on the base is worth its time."""
        if self.change.is_empty:
            return False
        # This holds even if no changed line ran, because a line that the change has deleted may be the cause.
        if report.verdict != "pass" or report.findings:
            return True
        # A change may cause a wait in any file, so only the base tells whether one is new.
        waits = any(counts.get(kind) for counts in own.counts.values() for kind in _STALLS)
        return waits and touched > UNTOUCHED


def compare(runs: Compared, retimed_bases: Iterable[Outcome]) -> Compared:
    """Return `runs` with what has got worse filled in.

    What a fault hits depends on timing, so the base may have passed only by luck. If one of `retimed_bases` fails
    as the target does, the findings are no regression. Those runs are made only when they are needed.
    """
    report, base = runs.report, runs.base
    if base is None or _has_no_verdict(base):
        return runs
    if report.verdict == "unsupported":
        return replace(runs, is_lost=True)
    worse = list(worse_in(base.cell, report))
    if worse and any(_fails_alike(each, report) for each in retimed_bases):
        worse = []
    worse += _grown(base, runs.target, _STALLS)
    return replace(runs, worse=tuple(worse), costlier=tuple(_grown(base, runs.target, _REPORTED)))


def _fails_alike(base: Outcome, report: CellReport) -> bool:
    """Return whether this run of the base fails too, and has every error of the target's report."""
    return base.cell.verdict == "fail" and not any(worse_in(base.cell, report))


def _has_no_verdict(base: Outcome) -> bool:
    """Return whether the base does not get far enough to be compared with."""
    crashes_at_once = any(each.check == "start" and not each.refusal for each in base.cell.findings)
    return base.cell.verdict == "unsupported" or crashes_at_once


def _retimed(cell: Cell, seed: int) -> Cell:
    """Return the cell with another seed, and with threads that switch at random."""
    faults = [*cell.scenario.faults, ThreadSwitches(kind="thread-switches")]
    return replace(cell, scenario=cell.scenario.model_copy(update={"seed": seed, "faults": faults}))


def _grown(base: Outcome, target: Outcome, kinds: tuple[str, ...]) -> Iterator[Regression]:
    """Yield each of these kinds of work that a steady decode step does more often than on the base."""
    for instance in sorted(base.counts.keys() & target.counts.keys()):
        for kind in kinds:
            before = base.counts[instance].get(kind, 0)
            now = target.counts[instance].get(kind, 0)
            if now > before:
                what = f"a steady decode step of {instance} has {now} {kind} instead of {before}"
                if kind == "syncs":
                    what += f", at {', '.join(dict.fromkeys(target.waits[instance]))}"
                yield Regression(target.cell.name, what)
