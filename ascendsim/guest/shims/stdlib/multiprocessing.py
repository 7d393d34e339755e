"""This is the virtual `multiprocessing`, with the spawn method that `vllm serve` uses.

A child is a fresh fork of the server, given its parent's environment and its pickled arguments.
"""

import multiprocessing
import multiprocessing.connection
import multiprocessing.shared_memory
import os
import pickle
import signal
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import imports, process_context
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import Bundle, unsupported
from ascendsim.guest.shims.stdlib import pipes, shared_memory, shared_objects, threading
from ascendsim.protocol import services

NO_SUCH_PID = 1 << 23  # above Linux's limit, so that a signal to it can hit no real process
_own_name = "MainProcess"


class Process:
    """This stands in for `multiprocessing.Process`. Its child is another simulated process."""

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
        self.name, self.daemon = name or f"Process-{next(pipes.numbers)}", bool(daemon)
        self.pid: int | None = None

    def start(self) -> None:
        self.sentinel = pipes.new_pipe()  # it ends when the child does
        pipes.passed_on.clear()
        pipes.passed_on.append(self.sentinel)
        job = bytes(ForkingPickler.dumps(self._job))
        entry = pickle.dumps((f"{__name__}:run_child", (self.name, job)))
        short = process_context.child_name(this_process().spec.name, self.name)
        self.pid = NO_SUCH_PID + loop.call(services.Processes.spawn, short, dict(os.environ), entry, pipes.passed_on[:])

    @property
    def exitcode(self) -> int | None:
        return self.pid and loop.call(services.Processes.exit_code, self.pid - NO_SUCH_PID)

    def is_alive(self) -> bool:
        return self.pid is not None and self.exitcode is None

    def join(self, timeout: float | None = None) -> None:
        pipes.wait([self.sentinel], timeout)

    def terminate(self) -> None:
        if self.pid:
            loop.call(services.Processes.kill, self.pid - NO_SUCH_PID, -signal.SIGTERM)

    kill = terminate


def take_name(name: str) -> None:
    global _own_name
    _own_name = name


def run_child(name: str, job: bytes) -> None:
    take_name(name)
    target, args, kwargs = pass_on(pickle.loads, job)
    pass_on(target, *args, **kwargs)


class _UnsharedLock(threading.Lock):
    """This stands in for the lock that vLLM gives its workers for a shared cache of images, which is not modelled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _UnsharedLock, ()

    def acquire(self, blocking: bool = True, timeout: float | None = None) -> bool:
        unsupported("a lock that is shared between processes")


def _missing(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: unsupported(f"multiprocessing.{name}")


def install() -> None:
    names: dict[str, Any] = {"Pool": _missing("Pool"), "Queue": shared_objects.Queue, "Manager": shared_objects.Manager}
    names.update(
        Process=Process, Pipe=pipes.pipe, Lock=_UnsharedLock, get_start_method=lambda allow_none=False: "spawn"
    )
    names["current_process"] = lambda: Bundle(name=_own_name, daemon=False, pid=os.getpid())
    context = Bundle(**names, **{name: _missing(name) for name in ("Event", "Value", "Array")})
    imports.provide(
        multiprocessing,
        **names,
        get_context=lambda method=None: context,
        connection=imports.provide(multiprocessing.connection, Connection=pipes.Connection, wait=pipes.wait),
        shared_memory=imports.provide(multiprocessing.shared_memory, SharedMemory=shared_memory.SharedMemory),
    )
