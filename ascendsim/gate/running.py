"""This module runs the gate: as many cells as the time allows, and those that touch the change first."""

import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ascendsim.errors import TargetError
from ascendsim.files.saving import save_scenarios
from ascendsim.findings import Gap
from ascendsim.gate import order, suite
from ascendsim.gate.change import IMPORTED, UNTOUCHED, Change, change_between
from ascendsim.gate.comparing import Compared, Comparison
from ascendsim.gate.importing import import_faults
from ascendsim.gate.outcomes import Outcome, Outcomes
from ascendsim.gate.scenarios import cell_of
from ascendsim.gate.values import Choice, Kinds, Value, connector_values, kinds_of, name_of
from ascendsim.matrix.cells import Cell, select
from ascendsim.matrix.registry import Registered
from ascendsim.parallel.factory import make_executor
from ascendsim.replay.options import Options
from ascendsim.report.gate import GateReport, gate_report
from ascendsim.report.matrix import Regression
from ascendsim.sim.backend import registered_connectors
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import Target, resolve


@dataclass(frozen=True)
class Limits:
    """The limits say which cells the gate may run, for how long, and on how many workers."""

    seconds: float
    patterns: Sequence[str] = ()
    every_cell: bool = False
    exit_first: bool = False
    jobs: int | None = None
    ray: str | None = None


class Gate:
    """The gate runs cells on a target and on its base, and reports what the change has made worse."""

    def __init__(self, base: str, limits: Limits, options: Options, servers: ServerPool) -> None:
        cache = Cache(progress=options.progress)
        self._limits = limits
        self._options = options
        self._servers = servers
        self._target = resolve(str(options.target), options.vllm, cache)
        self._base = resolve(base, options.vllm, cache)
        self._deadline_s = time.monotonic() + limits.seconds  # Downloads do not count.
        self._change = change_between(self._base, self._target)
        self._kept = Outcomes(self._target, cache)
        self._kept_of_base = Outcomes(self._base, cache)
        self._results: list[Compared] = []
        self._imports: list[Regression | Gap] = []
        self._seen: set[str] = set()
        self._untouched = 0

    def run(self) -> GateReport:
        """Import the changed files, and then run cells until none is left or the time is up."""
        self._imports = list(import_faults(self._change.edited, self._target, self._base, self._options, self._servers))
        wants_cells = not self._change.is_empty or self._limits.every_cell or self._limits.patterns
        if not wants_cells or self._has_to_stop():
            return self._report(left=0)
        self._plan()
        self._run_cells()
        return self._report(left=len(self._order.waiting))

    def save(self, folder: Path) -> None:
        """Write a scenario file for each cell that has got worse."""
        worse = (cell_of(self._kinds, each.report.values) for each in self._results if each.worse)
        save_scenarios({cell.name: cell.text(self._target.name, None) for cell in worse}, folder)

    def _plan(self) -> None:
        """Queue the cells of the suite, those that aim at the change, and those that the user has named."""
        self._kinds = _kinds([self._target, self._base], self._change, self._servers)
        hints = order.hints_of(self._kinds, self._change)
        named = order.named(self._kinds, hints, self._change)
        self._order = order.Order(self._kinds, hints, named)
        cells = suite.suite(self._kinds) | order.aimed(self._kinds, hints) | {name_of(named): named}
        for name in self._limits.patterns:
            if choice := _parsed(self._kinds, name):
                cells[name] = choice
        for name in select(cells, self._limits.patterns):
            self._offer(cells[name])

    def _offer(self, choice: Choice) -> None:
        """Queue a cell, unless an earlier run of it on the base shows that it cannot reach the change."""
        name = name_of(choice)
        if name in self._seen:
            return
        self._seen.add(name)
        known = self._kept_of_base.get(name)
        if known is None:
            self._order.add(name, choice, None)
            return
        touched = self._change.touched(known.reach(self._change.files), "base")
        is_asked_for = self._limits.every_cell or self._limits.patterns
        is_kept = self._limits.every_cell and self._change.is_empty  # The run would only repeat the kept outcome.
        if is_kept or (touched == UNTOUCHED and not is_asked_for):
            self._untouched += 1
        elif known.has_served:
            self._order.add(name, choice, touched)
        else:
            self._order.add(name, choice, touched * IMPORTED)  # A cell that serves no request tests much less.

    def _run_cells(self) -> None:
        limits = self._limits
        quiet = replace(self._options, progress=Options.progress)
        job = Comparison(
            target=replace(quiet, target=self._target.name),
            base=replace(quiet, target=self._base.name),
            change=self._change,
        )
        largest = [cell_of(self._kinds, {"parallel": "dp", "cache": "compressed"}).scenario]
        with make_executor(largest, limits.jobs, limits.ray, self._servers, self._options.progress) as executor:
            while self._order.waiting and self._has_time():
                for result in executor.map(job, map(self._item, self._next_cells())):
                    self._take(result)

    def _has_to_stop(self) -> bool:
        """Return whether something has got worse, and the user wants to stop at the first such thing."""
        has_worse_cell = any(each.worse for each in self._results)
        has_worse_import = any(isinstance(each, Regression) for each in self._imports)
        return self._limits.exit_first and (has_worse_cell or has_worse_import)

    def _has_time(self) -> bool:
        """Return whether another cell may start. The first cell may start even after the deadline."""
        return not self._has_to_stop() and (time.monotonic() < self._deadline_s or not self._results)

    def _next_cells(self) -> Iterator[Cell]:
        while self._order.waiting and self._has_time():
            yield cell_of(self._kinds, next(self._order))

    def _item(self, cell: Cell) -> tuple[Cell, Outcome | None]:
        """Return the input of a `Comparison`: the cell, and the base's outcome if one was kept."""
        return cell, self._kept_of_base.get(cell.name)

    def _take(self, result: Compared) -> None:
        """Keep a cell's result, and let it change the order of the cells that wait."""
        self._results.append(result)
        self._kept.keep(result.target)
        if result.base:
            self._kept_of_base.keep(result.base)
        choice = result.report.values
        has_served = result.target.has_served
        self._order.learn(choice, result.touched if has_served else UNTOUCHED)
        if not has_served and not self._limits.patterns:
            self._offer_simpler(choice)
        worse = sum(bool(each.worse) for each in self._results)
        left_s = max(0, self._deadline_s - time.monotonic())
        counts = f"{len(self._results)} done, {worse} worse, {left_s:.0f} s of --time left"
        self._options.progress(f"Running cells: {counts}, the last {result.report.name}")

    def _offer_simpler(self, choice: Choice) -> None:
        """Queue simpler forms of a cell that served no request, so that its other values are still tested."""
        for simpler in suite.simpler(self._kinds, choice):
            self._offer(simpler)
            if simpler == {**choice, "graphs": "eager"}:  # Often only the capture of graphs has failed.
                self._order.replace(name_of(choice), name_of(simpler))

    def _report(self, left: int) -> GateReport:
        """Return the report. `left` is the number of cells for which there was no time."""
        results = self._results
        command = ["ascendsim", "gate", self._target.name, "--base", self._base.name]
        if self._options.vllm:
            command += ["--vllm", self._options.vllm]
        cells = []
        regressions = [each for each in self._imports if isinstance(each, Regression)]
        costlier: list[Regression] = []
        for result in results:
            name = result.report.name
            cells.append(replace(result.report, scenario=name, replay=shlex.join([*command, "--cell", name])))
            regressions += result.worse
            costlier += result.costlier
        notes = list(self._target.notes)
        notes += [f"This has changed too, and may matter to any cell: {each}." for each in self._change.others]
        return gate_report(
            cells,
            not_imported=[each for each in self._imports if isinstance(each, Gap)],
            target=self._target.name,
            vllm=str(self._target.vllm_version),
            base=self._base.name,
            notes=notes,
            regressions=regressions,
            costlier=costlier,
            lost=[each.report.name for each in results if each.is_lost],
            changed_lines=sum(len(each.target.lines) for each in self._change.files.values()),
            unreached=self._change.unreached(each.target.reach(self._change.files) for each in results),
            touching=sum(each.touched > IMPORTED for each in results),
            untouched=self._untouched,
            not_run=left,
        )


def _kinds(targets: list[Target], change: Change, servers: ServerPool) -> Kinds:
    """Return the kinds, with the connectors that the first target registers.

    If the change edits a registration, a connector may have gone. Then the connectors of the next target count too.
    """
    connectors: dict[str, Value] = {}
    for target in targets:
        try:
            registered = [Registered(*entry) for entry in registered_connectors(target, servers, "A3", "package")]
        except TargetError:  # The cells then show where its import fails.
            continue
        connectors = dict(connector_values(target, registered)) | connectors
        if not any("register_connector" in each.text for each in change.files.values()):
            break
    return kinds_of(connectors)


def _parsed(kinds: Kinds, name: str) -> Choice | None:
    """Return the choice that has this name, whether or not the suite has it."""
    choice = {}
    for word in name.split(" "):
        if word in kinds["connector"]:
            choice["connector"] = word
        else:
            kind, _, value = word.partition("=")
            choice[kind] = value
    return choice if all(value in kinds.get(kind, ()) for kind, value in choice.items()) else None
