"""The tests of one file are one job, because they may share a fixture's engine."""

import math
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ascendsim.findings import Gap
from ascendsim.parallel.executor import JobContext
from ascendsim.programs import outcomes
from ascendsim.programs.preparing import prepare_program
from ascendsim.programs.simulation import Simulation
from ascendsim.protocol.programs import OwnResult, Printed
from ascendsim.replay.options import Options
from ascendsim.report.suite import TestResult
from ascendsim.scenario.schema import Scenario
from ascendsim.sim.turns import Process


@dataclass(frozen=True)
class Ran:
    """This is a test's result, with what pytest needs to show it."""

    result: TestResult
    own: OwnResult | None
    seconds: float
    notes: Sequence[str]
    is_late: bool = False  # The time was up before it had ended.


@dataclass(frozen=True)
class File:
    """A file's job says which of its tests run, and how. On this machine, `send` passes each message on at once."""

    path: str
    tests: Sequence[str]
    words: Sequence[str]
    folder: str
    env: Mapping[str, str]
    settings: Scenario
    options: Options
    base: Options | None
    send: Callable[[Ran | Printed], None] | None = None
    end_s: float = math.inf  # After this time of the monotonic clock, no test begins on the target.


def run_file(context: JobContext, file: File) -> list[Ran | Printed]:
    """Run the tests. With a base, run them there too unless all pass. Return the messages that were not sent."""
    unsent: list[Ran | Printed] = []
    send = file.send or unsent.append
    if file.base is None:
        _run(context, file, file.options, send, send)
        return unsent
    ours, theirs = list[Ran](), list[Ran]()
    _run(context, file, file.options, ours.append, send)
    if any(each.result.outcome not in ("passed", "skipped") and not each.is_late for each in ours):
        ran = [each.result.id for each in ours if not each.is_late]
        _run(context, replace(file, end_s=math.inf, tests=ran), file.base, theirs.append, lambda printed: None)
    on_base = {each.result.id: each.result for each in theirs}
    for each in ours:
        send(
            replace(each, result=outcomes.compared(each.result, on_base[each.result.id]))
            if each.result.id in on_base
            else each
        )
    return unsent


def _run(
    context: JobContext, file: File, options: Options, on_result: Callable[[Ran], None], show: Callable[[Printed], None]
) -> None:
    """Run the tests in one simulation, or in more if a test leaves its simulation unfit for the next."""
    remaining = list(file.tests)

    def attempt() -> None:
        prepared = prepare_program(file.settings, options, is_suite=True)
        while remaining and time.monotonic() < file.end_s:
            with Simulation(prepared, file.env, context.servers, _NoInput(show)) as simulation:
                _Tests(simulation, remaining, on_result, context.progress).run(file)

    context.servers.surviving(attempt)
    for test in remaining:
        on_result(Ran(TestResult(id=test, outcome="skipped", reason="the time was up"), None, 0, (), is_late=True))


@dataclass
class _NoInput:
    """This `Terminal` gives a test no input, as pytest does."""

    print: Callable[[Printed], None]

    def read_line(self) -> bytes:
        return b""


class _Tests:
    """This is the coordinator's side of `services.Tests`. It takes each test that has a result off `remaining`."""

    def __init__(
        self,
        simulation: Simulation,
        remaining: list[str],
        on_result: Callable[[Ran], None],
        progress: Callable[[str], None],
    ) -> None:
        self._simulation, self._remaining, self._on_result, self._progress = simulation, remaining, on_result, progress
        self._test: str | None = None
        self._of_fixtures: set[str] = set()
        self._began_s = time.monotonic()
        simulation.coordinator.services["Tests"] = self

    def run(self, file: File) -> None:
        count, self._end_s = len(self._remaining), file.end_s
        self._simulation.run("pytest", "worker", file.folder, file.words, file.path, self._remaining[:])
        if self._test:
            self._conclude(None)
        elif len(self._remaining) == count:
            self._conclude_all()

    def begin(self, process: Process, test: str) -> None:
        self._simulation.read_events()
        self._simulation.renew_checks()
        self._test, self._began_s = test, time.monotonic()
        self._of_fixtures = set(self._simulation.instances.living)
        self._progress(test)

    def call(self, process: Process) -> None:
        self._of_fixtures = set(self._simulation.instances.living)

    def end(self, process: Process, result: OwnResult) -> Generator[Any, Any, None]:
        simulation, instances = self._simulation, self._simulation.instances
        yield from instances.rest(list(instances.living))
        self._conclude(result)
        # pytest keeps a failed test's frames, and with them its engine. The next test would find the device full.
        is_left_behind = result.outcome == "failed" and bool(instances.living.keys() - self._of_fixtures)
        is_in_pytest = any(instances.runs_in_its_owner(name) for name in instances.owned_by([process]))
        simulation.is_over |= is_left_behind or is_in_pytest or simulation.has_crashed or time.monotonic() > self._end_s

    def _conclude(self, own: OwnResult | None) -> None:
        simulation, report = self._simulation, self._simulation.report()
        assert self._test is not None
        result = outcomes.result_of(self._test, own, report, simulation.used)
        result = replace(result, instances=simulation.launched, tokens=simulation.tokens)
        self._remaining.remove(self._test)
        self._test = None
        is_late = own is None and time.monotonic() > self._end_s
        self._on_result(Ran(result, own, time.monotonic() - self._began_s, report.notes, is_late))

    def _conclude_all(self) -> None:
        """Give each test the gap that has kept this pytest from running any."""
        report = self._simulation.report()
        gaps = report.unsupported or [Gap("a test that pytest does not collect a second time")]
        while self._remaining:
            result = outcomes.result_of(self._remaining.pop(0), None, replace(report, unsupported=gaps), {})
            self._on_result(Ran(result, None, 0, report.notes))
