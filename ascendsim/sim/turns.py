"""This module gives the processes their turns, on several cores.

A turn runs a process from now up to the horizon, which is the next event of anyone else. The process stops early when
it asks for something, since the answer may come before that.

A process affects others only through its requests, and those are served after its turn. So the turns of one instant
can run side by side. Their results are taken in the order in which they began, whichever finishes first. That is why
a run is the same on any number of cores.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from ascendsim.protocol.commands import Arguments, Command, Declared, Result
from ascendsim.protocol.messages import Turn
from ascendsim.sim.processes.fork_server import ForkServer
from ascendsim.sim.processes.guests import GuestConnection, StalledError
from ascendsim.sim.world import SimProcess, World

_LOST = (StalledError, EOFError, ConnectionError)


@dataclass(eq=False, kw_only=True)
class Process(SimProcess):
    """This is a simulated process, with its OS process and its next turn."""

    guest: GuestConnection
    server: ForkServer
    inbox: list[tuple[Any, ...]] = field(default_factory=list)
    due_ns: int | None = None
    alarms_ns: set[int] = field(default_factory=set)
    is_in_turn: bool = False  # Its turn has begun, and the result has not been taken.
    result: Turn | Exception | None = None
    exit_code: int | None = None


class Host(Protocol):
    """The host of the turns deals with their results."""

    def take_turn(self, process: Process, turn: Turn) -> None: ...

    def take_loss(self, process: Process, error: Exception) -> None:
        """Deal with a process that has died or stalled."""


class Turns:
    """This class knows when each process is due, and which ones are running."""

    def __init__(self, world: World, host: Host, most_running: int) -> None:
        self.until_ns = 0  # No turn goes past the time at which the driver next acts.
        self._world, self._host, self._most_running = world, host, most_running
        self._running: deque[Process] = deque()  # These have not answered yet. The oldest comes first.

    def wake(self, process: Process, time_ns: int | None) -> None:
        """Give the process a turn at this time, unless it has an earlier one."""
        if time_ns is None or (process.due_ns is not None and process.due_ns <= time_ns):
            return
        process.due_ns = time_ns
        if time_ns not in process.alarms_ns:  # A second alarm would be the horizon of the first one's turn.
            process.alarms_ns.add(time_ns)
            self._at(time_ns, lambda: self._begin(process))

    def ask(
        self,
        process: Process,
        command: Declared[Arguments, Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Result | None:
        """Send a command to a process, and return its answer. Return None if the process is dead, or dies meanwhile."""
        self.await_answer(process)
        if process.exit_code is not None or isinstance(process.result, Exception):
            return None
        try:
            process.guest.send(command, *arguments, **options)
            answer: Result = process.guest.receive()
        except _LOST as error:
            self._host.take_loss(process, error)
            return None
        return answer

    def await_answer(self, process: Process) -> None:
        """Wait until the process has finished its turn, and so have all that began before it."""
        while process in self._running:
            oldest = self._running.popleft()
            try:
                oldest.result = oldest.guest.receive()
            except _LOST as error:
                oldest.result = error

    def abandon(self) -> None:
        """Wait for no answer any more, because the run is over."""
        self._running.clear()

    def _begin(self, process: Process) -> None:
        now_ns = self._world.now_ns
        if process.is_in_turn:  # Something has reached it during its turn.
            self._at(now_ns, lambda: self._begin(process))
            return
        process.alarms_ns.remove(now_ns)
        if process.due_ns != now_ns or process.exit_code is not None:
            return
        if len(self._running) >= self._most_running:
            self.await_answer(self._running[0])
        next_event_ns = self._world.env.peek()
        inbox, process.inbox, process.due_ns, process.is_in_turn = process.inbox, [], None, True
        try:
            process.guest.send(Command.run, now_ns, int(min(next_event_ns, self.until_ns)), inbox)
            self._running.append(process)
        except _LOST as error:
            process.result = error
        if next_event_ns == now_ns:  # Other turns of this instant may begin first.
            self._at(now_ns, lambda: self._end(process))
        else:
            self._end(process)

    def _end(self, process: Process) -> None:
        self.await_answer(process)
        result, process.result, process.is_in_turn = process.result, None, False
        if isinstance(result, Turn):
            self._host.take_turn(process, result)
            self.wake(process, result.next_ns)
        elif result and process.exit_code is None:
            self._host.take_loss(process, result)

    def _at(self, time_ns: int, action: Callable[[], None]) -> None:
        self._world.after(time_ns - self._world.now_ns, action)
