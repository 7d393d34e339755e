"""This module turns real servers into a stream of events on the run's clock."""

import math
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from ascendsim import events
from ascendsim.launch.setup import Setup
from ascendsim_backend.derived_events import EventDeriver
from ascendsim_backend.logs import Logs
from ascendsim_backend.messages import Command, EngineStarted, Exited, Listening
from ascendsim_backend.supervisor.handle import Supervisor
from ascendsim_backend.supervisor.service import Service

_POLL_S = 0.5


class Cluster:
    """This class starts and ends the real servers of a run, and gives their events in the run's time."""

    def __init__(self, setup: Setup, supervisor: Supervisor, logs: Logs, interrupted: Callable[[], bool]) -> None:
        self._setup, self._supervisor, self._logs, self._interrupted = setup, supervisor, logs, interrupted
        self._origin_ns = time.monotonic_ns()
        self._deadline_ns = (setup.timeout_s or math.inf) * events.SECOND
        self._deriver = EventDeriver()
        self._events: deque[events.Event] = deque()
        self._headless: set[str] = set()
        self.running: set[str] = set()
        self.engines: dict[str, EngineStarted] = {}

    @property
    def now_ns(self) -> int:
        return time.monotonic_ns() - self._origin_ns

    @property
    def timed_out(self) -> bool:
        return self.now_ns > self._deadline_ns

    def start(self, command: Command) -> None:
        self.running.add(command.name)
        self._headless.update([] if command.port else [command.name])
        self._supervisor.tell(Service.start, command)

    def end(self, name: str) -> None:
        """End an instance, and ignore its later events. `InstanceDown` follows when it is gone."""
        self.running.discard(name)
        self._supervisor.tell(Service.end, name)

    def wait(self, until_ns: int) -> events.Event | None:
        while not self._events:
            if self._interrupted():
                raise KeyboardInterrupt
            if self._setup.log:
                self._logs.follow(self._setup.log)
            if self.timed_out:
                return events.GapHit(
                    self.now_ns, None, None, f"a run of over {self._setup.timeout_s:g} s. Raise --timeout"
                )
            left_s = (until_ns - self.now_ns) / events.SECOND
            if event := self._supervisor.next_event(min(max(left_s, 0), _POLL_S)):
                for known in self._translate(replace(event, time_ns=event.time_ns - self._origin_ns)):
                    self._events += self._deriver.read(known)
            elif left_s <= 0:
                return None
        return self._events.popleft()

    def _translate(self, event: events.Event) -> Iterator[events.Event]:
        match event:
            case EngineStarted(instance=name):
                first = self.engines.setdefault(name, event) is event
                if first and name in self._headless:
                    yield events.InstanceReady(event.time_ns, name, event.block_size)
            case Listening(name=name):
                engine = self.engines.get(name)
                yield events.InstanceReady(
                    event.time_ns, name, engine.block_size if engine else 1, engine.blocks if engine else 0
                )
            case Exited(name=name):
                if name in self.running:
                    self.end(name)
                    yield self._death(event)
            case events.Crashed(instance=name) | events.GapHit(instance=name) if name not in self.running:
                pass
            case events.MoveStarted(instance=name) | events.MoveEnded(instance=name) if name not in self.running:
                pass
            case events.Crashed(instance=name, fatal=True):
                self.end(name)  # `vllm serve` would exit too. All that its shutdown adds is noise
                yield event
            case _:
                yield event

    def _death(self, exited: Exited) -> events.Event:
        """Return the event for a server that ended without an exception."""
        if exited.code == -signal.SIGKILL:
            return events.GapHit(
                exited.time_ns, exited.name, None, "a process that was killed from outside, as for lack of memory"
            )
        how = f"was ended by signal {-exited.code}" if exited.code < 0 else f"exited with {exited.code}"
        message = f"the server {how}. Its log ends:\n{self._logs.last_words(exited.name)}"
        return events.Crashed(
            exited.time_ns,
            instance=exited.name,
            process="frontend",
            thread="",
            fatal=True,
            deliberate=False,
            where=None,
            message=message,
        )
