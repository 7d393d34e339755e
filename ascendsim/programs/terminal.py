"""This module joins a program to the standard streams of the command."""

import sys
import time

from ascendsim.protocol.programs import Printed
from ascendsim.sim.processes.terminal import terminal


class StandardStreams:
    """This `Terminal` passes the program's bytes on as they are. It shows the target's own log only if asked."""

    def __init__(self, *, verbose: bool) -> None:
        self._verbose = verbose
        self.is_used = False

    def print(self, printed: Printed) -> None:
        if self._verbose or not printed.is_log:
            self._use()
            stream = sys.stdout if printed.descriptor == 1 else sys.stderr
            stream.flush()
            stream.buffer.write(printed.data)
            stream.flush()

    def read_line(self) -> bytes:
        self._use()
        began_s = time.monotonic()
        line = sys.stdin.readline() if sys.stdin else ""  # A debugger reads through the same buffer.
        terminal.waited_s += time.monotonic() - began_s
        return line.encode(errors="surrogateescape")

    def _use(self) -> None:
        if not self.is_used:
            self.is_used = True
            terminal.hide_progress()


def terminals() -> tuple[int, ...]:
    return tuple(
        index for index, stream in enumerate((sys.stdin, sys.stdout, sys.stderr)) if stream and stream.isatty()
    )


class Silence:
    """This `Terminal` shows nothing, and has no input."""

    def print(self, printed: Printed) -> None:
        pass

    def read_line(self) -> bytes:
        return b""
