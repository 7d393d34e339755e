"""This module runs one cell on the target, and on the base too if the target may have got worse."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator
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

# These leave the device idle. More of the other counts is only reported.
_STALLS = ("syncs", "d2h_copies", "blocking_copies")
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
    uncovered: tuple[Regression, ...] = ()  # These errors lie where the base did not get.
    is_lost: bool = False  # The base got a verdict, and the target needs something that we do not model.
    settled: frozenset[Hashable] = frozenset()  # These changed lines, waits and warnings have made it no worse.

    @property
    def is_judged(self) -> bool:
        """Return whether a fault in the lines that this cell has run could have shown."""
        if self.report.verdict == "unsupported":
            return False
        if self.target.has_served or self.base is None:
            return True
        return self.base.cell.verdict != "unsupported" and not _stops_sooner(self.base, self)


@dataclass(frozen=True)
class Job:
    """A job is a cell, with the base's outcome if an earlier gate has kept that."""

    cell: Cell
    base: Outcome | None
    settled: frozenset[Hashable] = frozenset()  # The base has been compared with these lines, waits and warnings.
    plainer: tuple[Cell, ...] = ()  # Each is the cell without one of its values, or with a feature turned off.


@dataclass(frozen=True)
class Comparison:
    """A comparison is the job that an executor runs for each cell."""

    target: Options
    base: Options
    change: Change

    def __call__(self, job_context: JobContext, job: Job) -> Compared:
        cell, base = job.cell, job.base
        report, own = outcomes.run(cell, self.target, job_context)
        reach = own.reach(self.change.files)
        unreached = self.change.unreached([reach])
        changed = ((file, line) for file, each in self.change.files.items() for line in each.target.lines)
        waits = (each for sites in own.waits.values() for each in Counter(sites).items())
        facts = frozenset([*((file, line) for file, line in changed if line not in unreached.get(file, ())), *waits])
        runs = Compared(report, own, base, self.change.touched(reach, "target"))
        if base is None and self._needs_the_base(runs, facts, job.settled):
            _, base = outcomes.run(cell, self.base, job_context)

        def base_with_other_timings() -> Iterator[Outcome]:
            for seed in range(_OTHER_TIMINGS) if cell.scenario.faults else ():
                yield outcomes.run(_retimed(cell, seed), self.base, job_context)[1]

        def plainer_cells() -> Iterator[tuple[Outcome, Outcome]]:
            for each in job.plainer:
                _, before = outcomes.run(each, self.base, job_context)
                if before.cell.verdict == "refused":
                    yield before, outcomes.run(each, self.target, job_context)[1]

        return compare(replace(runs, base=base), base_with_other_timings(), plainer_cells(), facts, self.change.files)

    def _needs_the_base(self, runs: Compared, facts: frozenset[Hashable], settled: frozenset[Hashable]) -> bool:
        """Return whether this cell may have got worse, so that a run on the base is worth its time."""
        if self.change.is_empty:
            return False
        if runs.touched == UNTOUCHED:  # It may still fail because a file is gone.
            return runs.report.verdict == "fail"
        if runs.report.verdict != "pass" or not _identities(runs.report) <= settled:
            return True
        # A change may cause a wait in any file, so only the base tells whether one is new.
        waits = any(counts.get(kind) for counts in runs.target.counts.values() for kind in _STALLS)
        return waits and not facts <= settled


def compare(
    runs: Compared,
    retimed_bases: Iterable[Outcome],
    plainer: Iterable[tuple[Outcome, Outcome]] = (),
    facts: frozenset[Hashable] = frozenset(),
    changed_files: Container[str] = (),
) -> Compared:
    """Return `runs` with what has got worse filled in. If the steps of both sides compare well, that settles `facts`.

    What a fault hits depends on timing, so the base may have passed only by luck. If one of `retimed_bases` fails
    as the target does, the findings are no regression. `plainer` has the runs of simpler cells on the base and on the
    target. All those runs are made only when they are needed.
    """
    report, base = runs.report, runs.base
    if base is None or base.cell.verdict == "unsupported":
        return runs
    worse = list(worse_in(base.cell, report))
    if _stops_sooner(base, runs) or (worse and _was_never_usable(base, plainer, changed_files)):
        return replace(runs, uncovered=tuple(worse), worse=tuple(_grown(base, runs.target, _STALLS)))
    # The base may ignore a setting that is new. So it is no loss if the target refuses the value that we have guessed.
    has_a_guess = any("." in kind for kind in report.values)
    if has_a_guess and report.verdict in ("refused", "unsupported"):
        return runs
    if report.verdict == "unsupported":
        return replace(runs, is_lost=True)
    if worse and any(_fails_alike(each, report) for each in retimed_bases):
        worse = []
    worse += _grown(base, runs.target, _STALLS)
    has_both_steps = runs.target.counts and runs.target.counts.keys() <= base.counts.keys()
    settled = facts if has_both_steps else frozenset()
    if base.cell.verdict == "pass":  # Only then does a new warning count.
        settled |= _identities(report)
    costlier = tuple(_grown(base, runs.target, _REPORTED))
    return replace(runs, worse=tuple(worse), costlier=costlier, settled=frozenset() if worse else settled)


def _identities(report: CellReport) -> frozenset[Hashable]:
    return frozenset(each.identity("file") for each in report.findings)


def _fails_alike(base: Outcome, report: CellReport) -> bool:
    """Return whether this run of the base fails too, and has every error of the target's report."""
    return base.cell.verdict == "fail" and not any(worse_in(base.cell, report))


def _stops_sooner(base: Outcome, runs: Compared) -> bool:
    """Return whether the base does not get far enough to be compared with. A crash hides all that follows it."""
    crashes = [each for each in base.cell.findings if each.check == "crash"]
    is_mended = bool(crashes) and not any(old.is_same(new) for old in crashes for new in runs.report.findings)
    gets_as_far = runs.target.completed >= base.completed and not _fails_to_start(runs.target)
    return _fails_to_start(base) or (is_mended and gets_as_far)


def _fails_to_start(outcome: Outcome) -> bool:
    return any(each.check == "start" and not each.refusal for each in outcome.cell.findings)


def _was_never_usable(base: Outcome, plainer: Iterable[tuple[Outcome, Outcome]], changed_files: Container[str]) -> bool:
    """Return whether the base refuses the cell, unless the change lifts that refusal for something that never works."""
    if not (reasons := _refusals(base)):
        return False
    is_lifted = any(not where or where.rpartition(":")[0] in changed_files for where in reasons)
    return not is_lifted or any(_refusals(before) == reasons and now.cell.verdict == "pass" for before, now in plainer)


def _refusals(outcome: Outcome) -> set[str]:
    return {each.where or "" for each in outcome.cell.findings if each.refusal}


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
                lines = [each.partition(" ")[2] for each in target.waits[instance] if each.startswith(kind)]
                what += f", at {', '.join(dict.fromkeys(lines))}" if lines else ""
                yield Regression(target.cell.name, what)
