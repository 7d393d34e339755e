"""This is the virtual `multiprocessing.connection`. The coordinator holds each pipe's messages."""

import itertools
import pickle
from collections.abc import Iterable
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.protocol import services

numbers = itertools.count(1)
passed_on: list[int] = []  # These writing ends were pickled for the child that is being started.
held: set[int] = set()  # This process has these writing ends open, and so has a fork of it.


def new_pipe() -> int:
    """Return a number that is unique in the run, and that no real file descriptor has."""
    return this_process().spec.number << 20 | next(numbers)


class Connection:
    """This stands in for one end of a `multiprocessing.Pipe`."""

    def __init__(self, incoming: int | None, outgoing: int | None) -> None:
        self.incoming, self._outgoing, self.closed = incoming, outgoing, False
        if outgoing:
            held.add(outgoing)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._outgoing:
            passed_on.append(self._outgoing)
        return Connection, (self.incoming, self._outgoing)

    def __hash__(self) -> int:
        return self.fileno()

    def fileno(self) -> int:
        return self.incoming or self._outgoing or 0

    def send(self, value: Any) -> None:
        loop.post(services.Pipes.write, [self._outgoing or 0], loop.stamped(bytes(ForkingPickler.dumps(value))))

    def recv(self) -> Any:
        message = loop.call(services.Pipes.read, self.incoming or 0, None)
        if not message:
            raise emulated(EOFError())
        return pickle.loads(loop.received(message))

    def poll(self, timeout: float | None = 0.0) -> bool:
        return bool(wait([self], timeout))

    def close(self) -> None:
        if self._outgoing and not self.closed:
            loop.post(services.Pipes.release, self._outgoing)
            held.discard(self._outgoing)
        self.closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def pipe(duplex: bool = True) -> tuple[Connection, Connection]:
    forth, back = new_pipe(), new_pipe() if duplex else None
    loop.post(services.Pipes.hold, [number for number in (forth, back) if number])
    return Connection(forth, back), Connection(back, forth)


def wait(things: Iterable[Connection | int], timeout: float | None = None) -> list[Connection | int]:
    things = list(things)
    items = [("pipe", (thing.incoming or 0) if isinstance(thing, Connection) else thing, 0) for thing in things]
    return list(itertools.compress(things, loop.call(services.Processes.poll, items, loop.timeout_ns(timeout))))
