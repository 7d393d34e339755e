"""This module is what `ascendsim pytest` does. One simulated pytest selects and shows the tests, and jobs run them."""

import hashlib
import io
import math
import os
import queue
import re
import shutil
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from rich.console import Console

from ascendsim.errors import AscendsimError
from ascendsim.findings import Verdict
from ascendsim.parallel.executor import Executor
from ascendsim.parallel.factory import make_executor
from ascendsim.programs import outcomes
from ascendsim.programs.coordinator import Terminal
from ascendsim.programs.files import File, Ran, run_file
from ascendsim.programs.preparing import prepare_program
from ascendsim.programs.simulation import Simulation
from ascendsim.programs.terminal import StandardStreams, terminals
from ascendsim.protocol.programs import OwnResult, Printed, Shown
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import find_target
from ascendsim.report.output.terminal import Printer
from ascendsim.report.suite import SuiteReport, TestResult
from ascendsim.scenario.schema import Scenario
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.sim.turns import Process

_CLUSTERS_PER_JOB = 6  # A test may start so many more workers than the settings' one.
_NO_TESTS = 5  # This is an exit code of pytest.
_SECRET = re.compile(r"TOKEN(?!S|IZER)|SECRET|PASSWORD|CREDENTIAL|_KEY")


class Suite:
    """A suite is the coordinator's side of `services.Suite`."""

    def __init__(
        self,
        words: Sequence[str],
        settings: Scenario,
        options: Options,
        base: str | None,
        ray: str | None,
        streams: Terminal | None = None,
        folder: str = "",
        end_s: float = math.inf,
    ) -> None:
        """pytest runs in `folder`. No test begins after `end_s` of the monotonic clock."""
        self._folder, self._end_s = folder or os.getcwd(), end_s
        self._words, self._settings, self._options, self._base, self._ray = words, settings, options, base, ray
        self._streams = streams or StandardStreams(verbose=options.log is not None)
        self._messages: queue.SimpleQueue[Ran | Printed | BaseException | None] = queue.SimpleQueue()
        self._order: list[str] = []
        self._results: dict[str, TestResult] = {}
        self._notes: dict[str, None] = {}
        self._closing = ExitStack()

    def judge(self, servers: ServerPool) -> SuiteReport:
        self._servers, prepared = servers, prepare_program(self._settings, self._options, is_suite=True)
        base = self._base and find_target(self._settings, replace(self._options, target=self._base, vllm=None)).name
        controller = replace(prepared, setup=replace(prepared.setup, timeout_s=None))
        controller = replace(controller, program=replace(prepared.program, terminals=terminals()))
        env = {"COLUMNS": str(shutil.get_terminal_size().columns), **os.environ}
        with self._closing, Simulation(controller, env, servers, self._streams) as self._simulation:
            self._simulation.coordinator.services["Suite"] = self
            code = self._simulation.run("pytest", "controller", self._folder, list(self._words))
            own = self._simulation.report()
        tests = [self._results[name] for name in self._order if name in self._results]
        if not (tests or own.unsupported) and code:
            problem = "pytest has selected no test" if code == _NO_TESTS else "pytest could not start"
            raise AscendsimError(problem, "Its own message is above. Its arguments come after `--`.")
        counted = [test for test in tests if test.counts]
        gaps = [*own.unsupported, *(gap for test in counted for gap in test.unsupported)]
        fields: dict[str, Any] = vars(own) | {
            "scenario": "pytest",
            "verdict": _verdict(counted, is_whole=code is not None and not own.unsupported),
            "findings": [each for test in counted for each in test.findings],
            "unsupported": gaps,
            "notes": list(self._notes),
            "unchecked": [],
            "digest": hashlib.sha256(repr([(test.id, test.outcome) for test in tests]).encode()).hexdigest()[:16],
        }
        return SuiteReport(**fields, tests=tests, base=base)

    def not_collected(self, process: Process, name: str, own: OwnResult) -> Shown:
        simulation = self._simulation
        result = outcomes.result_of(name, own, simulation.report(), simulation.used)
        simulation.renew_checks()
        self._order.append(name)
        return self._taken(Ran(result, own, 0, ()))

    def run(self, process: Process, tests: list[tuple[str, str]]) -> None:
        by_file = defaultdict(list)
        for path, test in tests:
            by_file[path].append(test)
            self._order.append(test)
        given = self._options
        env = {name: value for name, value in os.environ.items() if not (self._ray and _SECRET.search(name))}
        # Only a file that runs alone may use several cores.
        jobs = given.jobs if len(by_file) == 1 and not self._ray else 1
        options = replace(given, jobs=jobs, log=None, progress=Options().progress)
        unrecorded = replace(options.watch, reached="")
        base = replace(options, target=self._base, vllm=None, watch=unrecorded) if self._base else None
        send = None if self._ray else self._messages.put
        files = [
            File(path, own, self._words, self._folder, env, self._settings, options, base, send, self._end_s)
            for path, own in by_file.items()
        ]
        executor = make_executor(
            [self._settings], given.jobs, self._ray, self._servers, given.progress, _CLUSTERS_PER_JOB
        )
        self._closing.enter_context(executor)
        self._closing.callback(self._end_the_jobs)
        threading.Thread(target=self._spread, args=(executor, files), daemon=True).start()

    def _end_the_jobs(self) -> None:
        """With -x, pytest ends before the jobs do."""
        if not self._results.keys() >= set(self._order):
            self._servers.end()

    def _spread(self, executor: Executor, files: list[File]) -> None:
        try:
            for messages in executor.map(run_file, files):
                for message in messages:
                    self._messages.put(message)
        except BaseException as error:
            self._messages.put(error)
        self._messages.put(None)

    def next_result(self, process: Process) -> Shown | None:
        while isinstance(message := self._messages.get(), Printed):
            self._streams.print(message)
        if isinstance(message, BaseException):
            raise message
        return None if message is None else self._taken(message)

    def _taken(self, ran: Ran) -> Shown:
        """Keep a result, and return how pytest must show it. Without details, pytest's own reports are right."""
        result, own = ran.result, ran.own
        self._results[result.id] = result
        self._notes |= dict.fromkeys(ran.notes)
        has_errors = any(each.severity == "error" for each in result.findings)
        is_own = own and own.outcome == result.outcome and result.counts and not has_errors
        outcome = "known" if result.outcome == "failed" and not result.counts else result.outcome
        return Shown(
            result.id,
            outcome,
            result.reason,
            "" if is_own else _details(result),
            own.reports if own else (),
            ran.seconds,
        )


def _details(result: TestResult) -> str:
    stream = io.StringIO()
    Printer(Console(file=stream, color_system=None, highlight=False)).findings(result.findings)
    return stream.getvalue().strip() or result.reason


def _verdict(tests: Sequence[TestResult], *, is_whole: bool) -> Verdict:
    found = {test.outcome for test in tests}
    if "failed" in found:
        return "fail"
    return "pass" if is_whole and found <= {"passed", "skipped"} else "unsupported"
