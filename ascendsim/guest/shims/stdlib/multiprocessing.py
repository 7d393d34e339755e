"""This is the virtual `multiprocessing`, with the spawn method that `vllm serve` uses.

A child is a fresh fork of the server, given its parent's environment and its pickled arguments.
"""

import itertools
import multiprocessing
import multiprocessing.connection
import multiprocessing.shared_memory
import os
import pickle
import signal
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution, imports, process_context
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.placeholders import placeholder
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import Bundle, unsupported
from ascendsim.guest.shims.stdlib import threading

_NO_SUCH_PID = 1 << 23  # above Linux's limit, so that a signal to it can hit no real process
_numbers = itertools.count(1)
_passed_on: list[int] = []  # writing ends that were pickled for the child that is being started
_own_name = "MainProcess"


def new_pipe() -> int:
    """Return a number that is unique in the run, and that no real file descriptor has."""
    return this_process().spec.number << 20 | next(_numbers)


class Connection:
    def __init__(self, incoming: int | None, outgoing: int | None) -> None:
        self.incoming, self._outgoing, self.closed = incoming, outgoing, False

    def __reduce__(self) -> tuple[Any, ...]:
        if self._outgoing:
            _passed_on.append(self._outgoing)
        return Connection, (self.incoming, self._outgoing)

    def __hash__(self) -> int:
        return self.fileno()

    def fileno(self) -> int:
        return self.incoming or self._outgoing or 0

    def send(self, value: Any) -> None:
        loop.post("pipe.write", [self._outgoing], bytes(ForkingPickler.dumps(value)))

    def recv(self) -> Any:
        message = loop.call("pipe.read", self.incoming, None)
        if not message:
            raise emulated(EOFError())
        return pickle.loads(message)

    def poll(self, timeout: float | None = 0.0) -> bool:
        return bool(wait([self], timeout))

    def close(self) -> None:
        if self._outgoing and not self.closed:
            loop.post("pipe.release", self._outgoing)
        self.closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _pipe(duplex: bool = True) -> tuple[Connection, Connection]:
    forth, back = new_pipe(), new_pipe() if duplex else None
    loop.post("pipe.hold", [number for number in (forth, back) if number])
    return Connection(forth, back), Connection(back, forth)


def wait(things: Iterable[Connection | int], timeout: float | None = None) -> list[Connection | int]:
    things = list(things)
    items = [("pipe", thing.incoming if isinstance(thing, Connection) else thing, 0) for thing in things]
    return list(itertools.compress(things, loop.call("process.poll", items, loop.timeout_ns(timeout))))


class Process:
    def __init__(
        self,
        group: None = None,
        target: Callable[..., Any] | None = None,
        name: str | None = None,
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        daemon: bool | None = None,
    ) -> None:
        self._job = target, tuple(args), dict(kwargs or {})
        self.name, self.daemon = name or f"Process-{next(_numbers)}", bool(daemon)
        self.pid: int | None = None

    def start(self) -> None:
        self.sentinel = new_pipe()  # it ends when the child does
        _passed_on[:] = [self.sentinel]
        job = bytes(ForkingPickler.dumps(self._job))
        entry = pickle.dumps((f"{__name__}:run_child", (self.name, job)))
        short = process_context.child_name(this_process().spec.name, self.name)
        self.pid = _NO_SUCH_PID + loop.call("process.spawn", short, dict(os.environ), entry, _passed_on[:])

    @property
    def exitcode(self) -> int | None:
        return self.pid and loop.call("process.exit_code", self.pid - _NO_SUCH_PID)

    def is_alive(self) -> bool:
        return self.pid is not None and self.exitcode is None

    def join(self, timeout: float | None = None) -> None:
        wait([self.sentinel], timeout)

    def terminate(self) -> None:
        if self.pid:
            loop.call("process.kill", self.pid - _NO_SUCH_PID, -signal.SIGTERM)

    kill = terminate


@attribution.transparent
def run_child(name: str, job: bytes) -> None:
    global _own_name
    _own_name = name
    target, args, kwargs = pickle.loads(job)
    target(*args, **kwargs)


class _UnsharedLock(threading.Lock):
    """vLLM hands its workers a lock for a shared-memory cache of images, which is not modelled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _UnsharedLock, ()

    def acquire(self, blocking: bool = True, timeout: float | None = None) -> bool:
        unsupported("a lock that is shared between processes")


def _missing(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: unsupported(f"multiprocessing.{name}")


def install() -> None:
    names: dict[str, Any] = {name: _missing(name) for name in ("Pool", "Manager")}
    names.update(Process=Process, Pipe=_pipe, Lock=_UnsharedLock, get_start_method=lambda allow_none=False: "spawn")
    names["current_process"] = lambda: Bundle(name=_own_name, daemon=False, pid=os.getpid())
    context = Bundle(**names, **{name: _missing(name) for name in ("Queue", "Event", "Value", "Array")})
    imports.provide(
        multiprocessing,
        **names,
        get_context=lambda method=None: context,
        connection=imports.provide(multiprocessing.connection, Connection=Connection, wait=wait),
        shared_memory=imports.provide(multiprocessing.shared_memory, SharedMemory=placeholder("shared memory")),
    )
