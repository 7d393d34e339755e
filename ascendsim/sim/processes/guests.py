"""The coordinator talks to the OS processes that hold the target through these classes."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, Protocol

from ascendsim.protocol.commands import Arguments, Declared, Result, Server
from ascendsim.protocol.messages import AwaitsEarlierTurns, Channel, Debugging
from ascendsim.sim.processes.terminal import terminal

_POLL_S = 1
STALL_S = 120.0  # wall time without using the CPU
_BORROWED_STALL_S = 5.0  # A mistake here costs only a cold run.
TURN_CPU_S = 1200.0  # CPU time in one turn. The guest's own watchdog catches Python loops much sooner


class GuestConnection(Protocol):
    """A connection leads to a process, or to a recording of what a process has answered."""

    def send(
        self, command: Declared[Arguments, Any], *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> None: ...

    def receive(self) -> Any: ...

    def end(self) -> None: ...


class StalledError(Exception):
    """A process does not answer: it waits or loops in native code, where the simulation cannot see."""


class ServerLostError(Exception):
    """A process that came from a warm server has died or is stuck. The run must be repeated without that server."""


class Guest:
    """A guest is an OS process at the other end of a channel. A `borrowed` guest descends from a warm server."""

    def __init__(
        self, connection: socket.socket, pid: int, parent: "Guest | None" = None, *, borrowed: bool = False
    ) -> None:
        self.channel, self.pid, self._parent = Channel(connection, _POLL_S), pid, parent
        self.borrowed = borrowed
        self.while_waiting: Callable[[], None] = lambda: None
        self._lock = threading.RLock()  # Runs that go side by side share a server.

    def ask(
        self, command: Declared[Arguments, Result], *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Result:
        """Send a command and return the answer. Raise EOFError or ConnectionError if the process has died."""
        with self._lock:
            self.send(command, *arguments, **options)
            answer: Result = self.receive()
        return answer

    def send(self, command: Declared[Arguments, Any], *arguments: Arguments.args, **options: Arguments.kwargs) -> None:
        try:
            self.channel.send((command.__name__, *arguments))
        except OSError as error:
            self._fail(error)

    def receive(self) -> Any:
        """Return the answer to the last command. Call this only once all earlier turns of the run have ended."""
        try:
            answer = self.channel.receive(self._watch())
            while isinstance(answer, AwaitsEarlierTurns | Debugging):
                if isinstance(answer, Debugging):
                    answer = self._debugged(answer)
                else:
                    self.channel.send(None)
                    answer = self.channel.receive(self._watch())
        except (EOFError, OSError, StalledError) as error:
            self._fail(error)
        return answer

    def fork(self) -> "Guest":
        ours, theirs = socket.socketpair()
        with theirs, self._lock:
            self.ask(Server.expect_fork)
            try:
                socket.send_fds(self.channel.socket, [b"f"], [theirs.fileno()])
            except OSError as error:
                self._fail(error)
            return Guest(ours, self.receive(), self, borrowed=self.borrowed)

    def end(self) -> None:
        """End the process through its parent. Only a parent can know that a process id has not been reused."""
        with self._lock:
            self.channel.socket.close()
        if self._parent:
            with contextlib.suppress(EOFError, OSError, ServerLostError):
                self._parent.ask(Server.end, self.pid)

    def _fail(self, error: Exception) -> NoReturn:
        if not self.borrowed:
            raise error
        self.channel.socket.close()  # Later commands then fail at once.
        raise ServerLostError from error

    def _debugged(self, answer: Any) -> Any:
        """Let the user talk to the process's debugger, until the process gives its answer."""
        with terminal.lock:
            while isinstance(answer, Debugging):
                self.channel.send(terminal.answer(answer))
                answer = self.channel.receive(self._watch())
        return answer

    def _watch(self) -> Callable[[], None]:
        readings: list[float] = []

        def check() -> None:
            self.while_waiting()
            readings.append(self._cpu_s())
            window = round((_BORROWED_STALL_S if self.borrowed else STALL_S) / _POLL_S)
            if len(readings) > window and readings[-1] == readings[-1 - window]:
                raise StalledError(f"a wait of over {STALL_S:.0f} s in native code")
            if readings[-1] - readings[0] > TURN_CPU_S:
                raise StalledError(f"over {TURN_CPU_S:.0f} s of CPU time without a pause")

        return check

    def _cpu_s(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
