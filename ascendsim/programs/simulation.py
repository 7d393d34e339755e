"""A simulation runs one program until it ends, hangs, or meets a gap. It gives the events to the checks."""

import math
import pickle
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ascendsim import events
from ascendsim.driver.driver import TIMEOUT_NS
from ascendsim.events import SECOND
from ascendsim.launch.user_mocks import mock_error
from ascendsim.programs.coordinator import ProgramCoordinator, Terminal
from ascendsim.programs.environment import HOST_ADDRESS
from ascendsim.programs.preparing import Prepared
from ascendsim.protocol.commands import Command
from ascendsim.protocol.messages import DEVICES_PER_HOST, MockFailed
from ascendsim.protocol.programs import MAIN, PROGRAM, START
from ascendsim.replay.judging import Judge, Observer
from ascendsim.report.report import Report
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.sim.processes.terminal import terminal as debuggers_terminal

_LONGEST_SILENCE_NS = 3 * 3600 * SECOND  # Upstream's fixtures wait for a server for up to 47 minutes.
_PROGRESS = (events.StepRan, events.InstanceLaunched, events.InstanceReady, events.LegSubmitted, events.LegAnswered)
# Fresh checks are told these things of what is still running.
_STANDING = (
    events.InstanceLaunched, events.InstanceReady, events.ReuseDescribed, events.DeviceClaimed, events.PoolJoined,
    events.RacesWatched, events.EndpointOpened, events.EndpointLinked, events.RequestArrived,
)  # fmt: skip


class Simulation:
    """Leaving a simulation ends its processes, and removes its files."""

    def __init__(
        self,
        prepared: Prepared,
        env: Mapping[str, str],
        servers: ServerPool,
        terminal: Terminal,
        observers: tuple[Observer, ...] = (),
    ) -> None:
        self._prepared, self._env, self._observers = prepared, env, observers
        self._folder, setup = Path(tempfile.mkdtemp(dir=servers.scratch)), prepared.setup
        (self._folder / "tmp").mkdir()
        run = replace(setup.run_spec(self._folder, ""), mooncake=setup.mooncake_version(), shares_devices=True)
        run = replace(run, program=prepared.program, host_devices=DEVICES_PER_HOST)  # Its needs are not known yet.
        self.coordinator = ProgramCoordinator(setup, run, servers, terminal, env.get("VLLM_HOST_IP", HOST_ADDRESS))
        self.instances, self._world = self.coordinator.instances, self.coordinator.world
        self.is_over = False
        self._standing: list[events.Event] = []
        self.renew_checks()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.coordinator.turns.abandon()
        for process in reversed(self.coordinator.processes):
            self.coordinator.end(process, 0)
        shutil.rmtree(self._folder, ignore_errors=True)

    def renew_checks(self) -> None:
        """Begin to judge afresh, as for the next test."""
        setup, living = self._prepared.setup, self.instances.living
        self._judge = Judge(setup, self._observers, self.instances.setups)
        self._standing = [each for each in self._standing if getattr(each, "instance", PROGRAM) in (*living, PROGRAM)]
        for event in self._standing:
            self._judge.on(event)
        for name in living:
            self.instances.describe(name)
        self._busy = self.instances.clients.busy  # Their ranks may be at different places in a step.
        self.used: dict[str, list[str]] = defaultdict(list)  # by `MadeUpUsed.how`
        self.launched, self.tokens, self.has_crashed = 0, 0, False
        self._progressed_ns = self._world.now_ns
        self._deadline_s = time.monotonic() - debuggers_terminal.waited_s + (setup.timeout_s or math.inf)

    def run(self, function: str, *arguments: Any) -> int | None:
        """Run a function of the guest's `start.py`. Return its exit code, or None if the run was cut short."""
        coordinator = self.coordinator
        coordinator.start(None, MAIN, self._env, pickle.dumps((f"{START}:{function}", arguments)), [])
        self._deadline_s = time.monotonic() - debuggers_terminal.waited_s + (self._prepared.setup.timeout_s or math.inf)
        main = coordinator.processes[0]
        while main.exit_code is None and not self.is_over:
            coordinator.turns.until_ns = self._progressed_ns + self._patience_ns()
            if self._world.env.peek() >= coordinator.turns.until_ns:
                self._give_up()
            else:
                self._world.env.step()
            if time.monotonic() - debuggers_terminal.waited_s > self._deadline_s:
                self._gap(f"a run of over {self._prepared.setup.timeout_s:g} s. Raise --timeout")
            self.read_events()
        return main.exit_code

    def report(self) -> Report:
        self.read_events()
        return self._judge.report(self._prepared.blank)

    def read_events(self) -> None:
        while self._world.events:
            event = self._world.events.popleft()
            if isinstance(event, MockFailed):
                raise mock_error(self._prepared.setup.scenario, event.interface, event.what)
            if not (isinstance(event, events.CollectivesIssued) and event.instance in self._busy):
                self._judge.on(event)
            self._follow(event)

    def _follow(self, event: events.Event) -> None:
        if isinstance(event, _PROGRESS):
            self._progressed_ns = max(self._progressed_ns, event.time_ns)
        if isinstance(event, _STANDING) and self._prepared.program.is_suite:
            self._standing.append(event)
        match event:
            case events.GapHit(instance=instance, process=process):  # pytest itself goes on after its own gaps.
                self.is_over |= not (self._prepared.program.is_suite and (instance, process) == (PROGRAM, MAIN))
            case events.ThreadSpun():
                self.is_over = True
            case events.MadeUpUsed() if event.what not in self.used[event.how]:
                self.used[event.how].append(event.what)
            case events.InstanceLaunched():
                self.launched += 1
            case events.TokensCompared():
                self.tokens += len(event.tokens)
            case events.Crashed():
                self.has_crashed = True
            case events.RequestEnded(request=number):
                self._standing = [each for each in self._standing if getattr(each, "request", None) != number]

    def _is_working(self) -> bool:
        return bool(self.instances.clients.busy) or not all(each.is_ready for each in self.instances.living.values())

    def _patience_ns(self) -> int:
        return TIMEOUT_NS if self._is_working() else _LONGEST_SILENCE_NS

    def _give_up(self) -> None:
        if not self._is_working():
            self._gap("a program that still waits after three simulated hours, with no request in flight")
        for process in self.coordinator.processes:
            self._world.events += self.coordinator.turns.ask(process, Command.blocked_threads) or ()
        for name in sorted(self.instances.clients.busy):
            self.instances.clients.end_all(name, "stuck")
        self.is_over = True

    def _gap(self, what: str) -> None:
        self._world.emit(events.GapHit, None, None, what)
