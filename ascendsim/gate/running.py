"""This module runs the gate: as many cells as the time allows, and then the tests that bear on the change."""

import contextlib
import math
import shlex
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.files.saving import save_scenarios
from ascendsim.findings import Gap
from ascendsim.gate import tests
from ascendsim.gate.additions import Program, read_additions
from ascendsim.gate.change import IMPORTED, UNTOUCHED, change_between
from ascendsim.gate.comparing import Compared, Comparison, Job
from ascendsim.gate.importing import import_faults
from ascendsim.gate.outcomes import Outcomes
from ascendsim.gate.planning import Planner
from ascendsim.matrix.cells import Cell, select
from ascendsim.parallel.factory import make_executor
from ascendsim.replay.options import Options
from ascendsim.report.gate import GateReport, Unreached, gate_report
from ascendsim.report.matrix import Regression
from ascendsim.report.suite import TestResult
from ascendsim.search import corpus, mutations, records
from ascendsim.search.branches import Reach, Source, merged
from ascendsim.search.scenarios import cell_of, largest_scenario
from ascendsim.search.space import space_of
from ascendsim.search.values import Choice, parsed
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

_IN_VAIN = "it ran only in cells that are unsupported, or that fail to start on the base too"
_FOR_TESTS = 0.25  # Tests that nobody has asked for get at most this share of the time.


@dataclass(frozen=True)
class Limits:
    """The limits say which cells the gate may run, for how long, and on how many workers."""

    seconds: float
    patterns: Sequence[str] = ()
    every_cell: bool = False
    exit_first: bool = False
    jobs: int | None = None
    ray: str | None = None
    additions: Sequence[str] = ()


class Gate:
    """The gate runs cells on a target and on its base, and reports what the change has made worse."""

    def __init__(self, base: str, limits: Limits, options: Options, servers: ServerPool) -> None:
        cache = Cache(progress=options.progress)
        self._limits, self._options, self._servers = limits, options, servers
        self._target = resolve(str(options.target), options.vllm, cache)
        self._base = resolve(base, options.vllm, cache)
        self._additions = read_additions(limits.additions, [self._target, self._base])
        self._deadline_s = time.monotonic() + limits.seconds  # Downloads do not count.
        self._change = change_between(self._base, self._target)
        self.source = Source(self._target.ascend.root)
        self._kept, self._kept_of_base = Outcomes(self._target, cache), Outcomes(self._base, cache)
        self._cells: dict[str, Cell] = {}
        self._results: list[Compared] = []
        self._tests: list[TestResult] = []
        self._reach_of_tests: Reach = {}
        self._imports: list[Regression | Gap] = []
        self._untouched = self._not_run = 0

    def run(self) -> GateReport:
        """Import the changed files, and then run cells until none is left or the time is up."""
        limits, change = self._limits, self._change
        as_cells = replace(self._options, watch=replace(self._options.watch, coverage="package"))  # to share imports
        self._imports = list(import_faults(change.edited, self._target, self._base, as_cells, self._servers))
        if (change.is_empty and not (limits.every_cell or limits.patterns)) or self._has_to_stop():
            return self._report()
        lost_a_connector = any("register_connector" in each.text for each in change.files.values())
        self._kinds = space_of([self._target, *([self._base] if lost_a_connector else [])], self._servers)
        known = corpus.Corpus.load(corpus.shipped_for(self._target))
        known.forget_changed_refusals(corpus.Code(self._target, self.source))
        self._planner = Planner(self._kinds, known, change, self.source, Source(self._base.ascend.root))
        folder, chosen = self._tests_of_the_change()
        end_s = self._deadline_s
        self._deadline_s -= limits.seconds * _FOR_TESTS * bool(chosen)
        self._run_cells()
        self._run_tests(self._additions.tests, Path.cwd(), math.inf)
        if folder and chosen:
            self._run_tests(chosen, folder, max(end_s, time.monotonic() + limits.seconds * _FOR_TESTS))
        return self._report()

    def reach(self) -> Reach:
        """Return all the lines of the target that have run."""
        return merged([self._reach_of_tests, *(each.target.reach(self.source.texts) for each in self._results)])

    def scenarios(self) -> dict[str, str]:
        """Return the text of each cell that has got worse, by its name."""
        worse = (self._cells[each.report.name] for each in self._results if each.worse)
        return {cell.name: cell.text(self._target.name, None) for cell in worse if not isinstance(cell, Program)}

    def save(self, folder: Path) -> None:
        save_scenarios(self.scenarios(), folder)

    def _tests_of_the_change(self) -> tuple[Path | None, list[str]]:
        """Return the tests that the change has edited, and those of upstream's that reach it."""
        is_asked_for_cells = self._limits.patterns or self._limits.every_cell
        own = None if is_asked_for_cells else tests.folder_with_tests(self._target, self._servers.scratch)
        if own is None:
            return None, []
        of_the_base = tests.folder_with_tests(self._base, self._servers.scratch)
        edited = list(tests.edited_tests(own, of_the_base)) if of_the_base else []
        reaching = [each for each in self._planner.tests(self._limits.seconds * _FOR_TESTS) if tests.is_in(own, each)]
        chosen = [*edited, *(each for each in reaching if each.partition("[")[0] not in edited)]
        return own, [each for each in chosen if not str(own / each).startswith(tuple(self._additions.tests))]

    def _run_tests(self, chosen: Sequence[str], folder: Path, end_s: float) -> None:
        if not chosen or self._has_to_stop():
            return
        self._options.progress("Running tests")
        options = replace(self._options, target=self._target.name, progress=Options.progress)
        if end_s < math.inf:
            options = replace(options, timeout_s=max(1, end_s - time.monotonic()))
        with records.recording(options, self._servers.scratch) as (watching, reach):
            results = list(tests.run_tests(chosen, folder, watching, self._base.name, self._servers, end_s))
        is_optional = end_s < math.inf  # Nobody has asked for these, so a gap of ours in one does not stop the gate.
        self._tests += (
            replace(each, counts=False) if is_optional and each.outcome != "failed" else each for each in results
        )
        self._reach_of_tests = merged([self._reach_of_tests, reach])

    def _run_cells(self) -> None:
        limits = self._limits
        quiet = replace(self._options, progress=Options.progress)
        job = Comparison(replace(quiet, target=self._target.name), replace(quiet, target=self._base.name), self._change)
        named = self._named_cells()
        self._not_run = len(named or ())
        choices = iter(named or ())
        own = iter(self._additions.cells)
        with make_executor(
            [largest_scenario()], limits.jobs, limits.ray, self._servers, self._options.progress
        ) as pool:
            count = -1
            while len(self._results) > count:  # The last results may have given the planner further cells.
                count = len(self._results)
                planned = choices if named is not None else iter(self._planner.next_cell, None)
                for result in pool.map(job, self._jobs(own, planned)):
                    self._take(result)
        if named is None:
            self._not_run = self._planner.left()

    def _named_cells(self) -> list[Choice] | None:
        """Return the cells of `--cell` or `--all`, or None if the planner chooses."""
        if not (self._limits.patterns or self._limits.every_cell):
            return None
        cells = self._planner.every_cell()
        cells |= {name: choice for name in self._limits.patterns if (choice := parsed(self._kinds, name))}
        return [cells[name] for name in select(cells, self._limits.patterns)]

    def _jobs(self, own: Iterator[Cell], choices: Iterator[Choice]) -> Iterator[Job]:
        """Yield the user's own cells, whatever the time, and then ours while there is time."""
        while not self._has_to_stop() and (cell := next(own, None)):
            self._cells[cell.name] = cell
            yield Job(cell, None)
        while self._has_time() and (choice := next(choices, None)) is not None:
            self._not_run -= 1
            try:
                cell = cell_of(self._kinds, choice)
            except ScenarioError:  # Its values do not go together.
                if self._limits.patterns:
                    raise
                continue
            if self._is_pointless(cell.name):
                self._untouched += 1
                continue
            self._cells[cell.name] = cell
            settled = frozenset(fact for each in self._results for fact in each.settled)
            yield Job(cell, self._kept_of_base.get(cell.name), settled, tuple(self._plainer(choice)))

    def _plainer(self, choice: Choice) -> Iterator[Cell]:
        for each in mutations.around(self._kinds, choice):
            with contextlib.suppress(ScenarioError):
                yield cell_of(self._kinds, each)

    def _is_pointless(self, name: str) -> bool:
        """Return whether an earlier run on the base shows that a cell cannot reach the change, or has its outcome."""
        if (known := self._kept_of_base.get(name)) is None:
            return False
        if self._limits.every_cell or self._limits.patterns:
            return self._limits.every_cell and self._change.is_empty
        return self._change.touched(known.reach(self._change.files), "base") == UNTOUCHED

    def _has_to_stop(self) -> bool:
        """Return whether something has got worse, and the user wants to stop at the first such thing."""
        return self._limits.exit_first and bool(self._regressions())

    def _has_time(self) -> bool:
        """Return whether another cell may start. The first cell may start even after the deadline."""
        return not self._has_to_stop() and (time.monotonic() < self._deadline_s or not self._cells)

    def _take(self, result: Compared) -> None:
        """Keep a cell's result, and let the planner learn from it."""
        name = result.report.name
        if redactor := self._additions.redactors.get(name):
            worse, uncovered = redactor.report(result.worse), redactor.report(result.uncovered)
            result = replace(result, report=redactor.report(result.report), worse=worse, uncovered=uncovered)
        self._results.append(result)
        if not self._cells[name].arguments:  # A user's file may have changed by the next time.
            self._kept.keep(result.target)
            if result.base:
                self._kept_of_base.keep(result.base)
            reach, has_touched = result.target.reach(self._change.files), result.touched > IMPORTED
            self._planner.learn(
                result.report.values, reach, has_served=result.target.has_served, has_touched=has_touched
            )
        worse_cells = sum(bool(each.worse) for each in self._results)
        left_s = max(0, self._deadline_s - time.monotonic())
        counts = f"{len(self._results)} done, {worse_cells} worse, {left_s:.0f} s of --time left"
        self._options.progress(f"Running cells: {counts}, the last {name}")

    def _regressions(self) -> list[Regression]:
        found = [each for each in self._imports if isinstance(each, Regression)]
        found += [each for result in self._results for each in result.worse]
        failed = (each for each in self._tests if each.counts and each.outcome == "failed")
        return found + [Regression(each.id, f"a test fails: {each.reason}", each.where) for each in failed]

    def _reach_of(self, results: Iterable[Compared]) -> Reach:
        """Return the lines of the changed files that these cells, or the tests, have run."""
        records = (each.target.reach(self._change.files) for each in results)
        return merged([self._reach_of_tests, *({name: one for name, one in each.items() if one} for each in records)])

    def _unreached(self, judged: Reach) -> Iterator[Unreached]:
        """Yield the changed statements that no judged run has reached, by what has kept the runs from them."""
        reach = self._reach_of(self._results)
        never = self._change.unreached([reach])
        for file, lines in self._change.unreached([judged]).items():
            if in_vain := sorted(set(lines).difference(never.get(file, ()))):
                yield Unreached(file, in_vain, _IN_VAIN, None)
        for file, lines in never.items():
            by_reason: dict[tuple[int, str], list[int]] = {}
            for branch in self.source.branches(file):
                if own := sorted(set(lines).intersection(branch.lines)):
                    outer = [
                        each for each in branch.upwards() if each.statements and not each.has_run(reach.get(file, b""))
                    ]
                    reason = outer[-1].why_not if outer else "no run got past the statement before"
                    line = getattr(outer[-1].guard, "lineno", 0) if outer else 0
                    by_reason.setdefault((line, reason), []).extend(own)
            yield from (Unreached(file, sorted(own), reason, line or None) for (line, reason), own in by_reason.items())

    def _report(self) -> GateReport:
        results, files = self._results, self._change.files
        command = ["ascendsim", "gate", self._target.name, "--base", self._base.name]
        if self._options.vllm:
            command += ["--vllm", self._options.vllm]
        cells = []
        for report in (each.report for each in results):
            words = self._cells[report.name].arguments or ("--cell", report.name)
            cells.append(replace(report, scenario=report.name, replay=shlex.join([*command, *words])))
        notes = list(self._target.notes)
        notes += [f"This has changed too, and may matter to any cell: {each}." for each in self._change.others]
        reach = self._reach_of(each for each in results if each.is_judged)
        own_gaps = [
            gap for each in results if self._cells[each.report.name].arguments for gap in each.report.unsupported
        ]
        own_gaps += [gap for each in self._tests if each.counts for gap in each.unsupported]
        return gate_report(
            cells,
            unjudged=[*(each for each in self._imports if isinstance(each, Gap)), *own_gaps],
            target=self._target.name,
            vllm=str(self._target.vllm_version),
            base=self._base.name,
            notes=notes,
            regressions=self._regressions(),
            costlier=[each for result in results for each in result.costlier],
            uncovered=[each for result in results for each in result.uncovered],
            lost=[each.report.name for each in results if each.is_lost],
            changed_lines=sum(len(each.target.lines) for each in files.values()),
            unreached=self._change.unreached([reach]),
            conditions=list(self._unreached(reach)),
            tests=self._tests,
            touching=sum(each.touched > IMPORTED for each in results if each.is_judged),
            untouched=self._untouched,
            not_run=max(0, self._not_run),
        )
