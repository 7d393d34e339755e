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
    seconds: float
    patterns: Sequence[str] = ()
    every_cell: bool = False
    exit_first: bool = False
    jobs: int | None = None
    ray: str | None = None


class Gate:
    def __init__(self, base: str, limits: Limits, options: Options, servers: ServerPool) -> None:
        cache = Cache(progress=options.progress)
        self._limits, self._options, self._servers = limits, options, servers
        self._target, self._base = (resolve(name, options.vllm, cache) for name in (str(options.target), base))
        self._deadline_s = time.monotonic() + limits.seconds  # Downloads do not count.
        self._change = change_between(self._base, self._target)
        self._kept, self._kept_of_base = (Outcomes(each, cache) for each in (self._target, self._base))
        self._results: list[Compared] = []
        self._imports: list[Regression | Gap] = []
        self._seen: set[str] = set()
        self._untouched = 0

    def run(self) -> GateReport:
        limits, change, left = self._limits, self._change, 0
        self._imports = list(import_faults(change.edited, self._target, self._base, self._options, self._servers))
        if (change.files or change.others or limits.every_cell or limits.patterns) and not self._has_to_stop():
            self._kinds = _kinds([self._target, self._base], change, self._servers)
            hints = order.hints_of(self._kinds, change)
            named = order.named(self._kinds, hints, change)
            self._order = order.Order(self._kinds, hints, named)
            cells = suite.suite(self._kinds) | order.aimed(self._kinds, hints) | {name_of(named): named}
            cells |= {name: choice for name in limits.patterns if (choice := _parsed(self._kinds, name))}
            for name in select(cells, limits.patterns):
                self._offer(cells[name])
            self._run_cells()
            left = len(self._order.waiting)
        return self._report(left)

    def save(self, folder: Path) -> None:
        worse = (cell_of(self._kinds, each.report.values) for each in self._results if each.worse)
        save_scenarios({cell.name: cell.text(self._target.name, None) for cell in worse}, folder)

    def _offer(self, choice: Choice) -> None:
        if (name := name_of(choice)) in self._seen:
            return
        self._seen.add(name)
        known = self._kept_of_base.get(name)
        touched = self._change.touched(known.reach(self._change.files), "base") if known else None
        is_kept = self._limits.every_cell and not (self._change.files or self._change.others) and known
        if is_kept or (touched == UNTOUCHED and not (self._limits.every_cell or self._limits.patterns)):
            self._untouched += 1
        else:
            self._order.add(name, choice, touched and touched * (1 if known and known.has_served else IMPORTED))

    def _run_cells(self) -> None:
        limits, quiet = self._limits, replace(self._options, progress=Options.progress)
        job = Comparison(replace(quiet, target=self._target.name), replace(quiet, target=self._base.name), self._change)
        largest = [cell_of(self._kinds, {"parallel": "dp", "cache": "compressed"}).scenario]
        with make_executor(largest, limits.jobs, limits.ray, self._servers, self._options.progress) as executor:
            while self._order.waiting and self._has_time():
                for result in executor.map(job, map(self._item, self._next_cells())):
                    self._take(result)

    def _has_to_stop(self) -> bool:
        has_failed = any(each.worse for each in self._results) or any(isinstance(e, Regression) for e in self._imports)
        return self._limits.exit_first and has_failed

    def _has_time(self) -> bool:
        return not self._has_to_stop() and (time.monotonic() < self._deadline_s or not self._results)

    def _next_cells(self) -> Iterator[Cell]:
        while self._order.waiting and self._has_time():
            yield cell_of(self._kinds, next(self._order))

    def _item(self, cell: Cell) -> tuple[Cell, Outcome | None]:
        return cell, self._kept_of_base.get(cell.name)

    def _take(self, result: Compared) -> None:
        self._results.append(result)
        self._kept.keep(result.target)
        if result.base:
            self._kept_of_base.keep(result.base)
        choice, has_served = result.report.values, result.target.has_served
        self._order.learn(choice, result.touched if has_served else UNTOUCHED)
        for simpler in suite.simpler(self._kinds, choice) if not (has_served or self._limits.patterns) else ():
            self._offer(simpler)
            if simpler == {**choice, "graphs": "eager"}:  # Often only the capture of graphs has failed.
                self._order.replace(name_of(choice), name_of(simpler))
        count = sum(bool(each.worse) for each in self._results)
        self._options.progress(
            f"Running cells: {len(self._results)} done, {count} worse, the last {result.report.name}"
        )

    def _report(self, left: int) -> GateReport:
        results, command = self._results, ["ascendsim", "gate", self._target.name, "--base", self._base.name]
        command += ["--vllm", self._options.vllm] if self._options.vllm else []
        cells = [
            replace(each.report, scenario=each.report.name, replay=shlex.join([*command, "--cell", each.report.name]))
            for each in results
        ]
        return gate_report(
            cells,
            [each for each in self._imports if isinstance(each, Gap)],
            target=self._target.name,
            vllm=str(self._target.vllm_version),
            base=self._base.name,
            notes=[
                *self._target.notes,
                *(f"This has changed too, and may matter to any cell: {each}." for each in self._change.others),
            ],
            regressions=[
                *(each for each in self._imports if isinstance(each, Regression)),
                *(regression for each in results for regression in each.worse),
            ],
            costlier=[regression for each in results for regression in each.costlier],
            lost=[each.report.name for each in results if each.is_lost],
            changed_lines=sum(len(each.target.lines) for each in self._change.files.values()),
            unreached=self._change.unreached(each.target.reach(self._change.files) for each in results),
            touching=sum(each.touched > IMPORTED for each in results),
            untouched=self._untouched,
            not_run=left,
        )


def _kinds(targets: list[Target], change: Change, servers: ServerPool) -> Kinds:
    """Return the values of the first target. Those of the next one count too, if a connector may have gone."""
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
    words = (
        ("connector", word) if word in kinds["connector"] else word.partition("=")[::2] for word in name.split(" ")
    )
    choice = dict(words)
    return choice if all(value in kinds.get(kind, ()) for kind, value in choice.items()) else None
