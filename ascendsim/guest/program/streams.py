"""This module gives a process its standard streams.

What a process writes goes to its parent, and from the first process to the command's own streams. A process that has
redirected a descriptor, as pytest does to capture it, writes there for itself and for its children.
"""

import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from ascendsim.guest.eventloop import logs, loop, shared_files
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.protocol import services
from ascendsim.protocol.programs import Printed

STDIN, STDOUT, STDERR = 0, 1, 2
_server_log: list[os.stat_result] = []
_is_logging = False


def is_redirected(descriptor: int) -> bool:
    return not os.path.samestat(os.fstat(descriptor), _server_log[0])


def write(printed: Printed) -> None:
    if is_redirected(printed.descriptor):
        shared_files.wait_for_earlier_turns()
        with open(printed.descriptor, "wb", closefd=False) as stream:
            stream.write(printed.data)
    elif loop.current() and attribution.is_the_users_process() and not printed.is_log and b"\n" in printed.data:
        loop.call(services.Programs.print, printed)  # The user sees the line before the program goes on.
    else:
        loop.post(services.Programs.print, printed)


class _Standard(io.RawIOBase):
    """This is one of the three standard streams."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.name = ("<stdin>", "<stdout>", "<stderr>")[descriptor]

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        program = run_spec().program
        return program is not None and self._descriptor in program.terminals


class _Output(_Standard):
    """This is the standard output or the standard error."""

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        is_log = _is_logging or (self._descriptor == STDERR and not attribution.is_the_users_process())
        write(Printed(self._descriptor, bytes(data), is_log))
        return len(data)


class Input(io.RawIOBase):
    """This stream gives what a function returns, until that is empty."""

    def __init__(self, more: Callable[[], bytes]) -> None:
        self._more, self._unread = more, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread or self._more()
        taken, self._unread = data[: len(buffer)], data[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)


class _StandardInput(_Standard, Input):
    """This is the standard input."""

    def __init__(self, more: Callable[[], bytes]) -> None:
        _Standard.__init__(self, STDIN)
        Input.__init__(self, more)


def read_from(more: Callable[[], bytes]) -> None:
    sys.stdin = sys.__stdin__ = io.TextIOWrapper(io.BufferedReader(_StandardInput(more)), "utf-8")  # type: ignore[misc]


def _mark_the_targets_log() -> None:
    emit = logging.StreamHandler.emit

    def marking(handler: Any, record: logging.LogRecord) -> None:
        global _is_logging
        before, _is_logging = _is_logging, record.name.startswith("vllm")
        try:
            emit(handler, record)
        finally:
            _is_logging = before

    logging.StreamHandler.emit = marking  # type: ignore[assignment, method-assign]


def install() -> None:
    _server_log.append(os.fstat(STDOUT))
    # A buffer has a lock, which a thread would hold while it waits.
    outputs: list[Any] = [_Output(STDOUT), _Output(STDERR)]
    stdout, stderr = (io.TextIOWrapper(each, "utf-8", "backslashreplace", write_through=True) for each in outputs)
    vars(sys).update(stdout=stdout, __stdout__=stdout, stderr=stderr, __stderr__=stderr)
    logs.forward(lambda descriptor, text: write(Printed(descriptor, text.encode(errors="replace"), True)))
    _mark_the_targets_log()
