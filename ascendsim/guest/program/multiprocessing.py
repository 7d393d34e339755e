"""A user's own program gets this `multiprocessing`. It adds `fork` and more shared objects to the target's."""

import concurrent.futures
import functools
import itertools
import multiprocessing
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch.multiprocessing

from ascendsim.guest.instrument import imports
from ascendsim.guest.instrument.attribution import emulated, pass_on
from ascendsim.guest.instrument.unsupported import Bundle
from ascendsim.guest.program import children, exits, process_pools, user_code
from ascendsim.guest.shims.stdlib import multiprocessing as for_the_target
from ascendsim.guest.shims.stdlib import pipes, shared_objects

_start_method: str | None = None
_started: list["Process"] = []
_numbers = itertools.count(1)


class Process:
    """This stands in for `multiprocessing.Process`."""

    _method: str | None = None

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
        self._target, self._args, self._kwargs = target, tuple(args), dict(kwargs or {})
        self.name, self.daemon = name or f"Process-{next(_numbers)}", bool(daemon)
        self._child: children.Child | None = None

    def run(self) -> None:
        if self._target:
            pass_on(self._target, *self._args, **self._kwargs)

    def start(self) -> None:
        self.sentinel = pipes.new_pipe()  # It ends when the child does.
        if (self._method or _get_start_method()) == "fork":
            self._child = children.fork([self.sentinel])
            if self._child is None:
                _started.clear()
                exits.run(self.bootstrap)
        else:
            pipes.passed_on.clear()
            pipes.passed_on.append(self.sentinel)
            arguments = user_code.inherited(), pass_on(pickle.dumps, self)
            self._child = children.start(self.name.lower(), os.environ, "spawned", arguments, pipes.passed_on[:])
        if not _started:
            children.at_exit.insert(0, _end_children)
        _started.append(self)

    def bootstrap(self) -> None:
        for_the_target.take_name(self.name)
        pass_on(self.run)

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    ident = pid

    @property
    def exitcode(self) -> int | None:
        return self._child.wait(0) if self._child else None

    def is_alive(self) -> bool:
        return self._child is not None and self.exitcode is None

    def join(self, timeout: float | None = None) -> None:
        if self._child is None:
            raise emulated(AssertionError("can only join a started process"))
        self._child.wait(timeout)

    def terminate(self) -> None:
        children.send_signal(self.pid or 0, signal.SIGTERM)

    def kill(self) -> None:
        children.send_signal(self.pid or 0, signal.SIGKILL)

    def close(self) -> None:
        """Do nothing, because a simulated process holds no descriptor."""


class SpawnProcess(Process):
    """This process starts anew, whatever the default method is."""

    _method = "spawn"


class ForkProcess(Process):
    """This process is a copy of its parent, whatever the default method is."""

    _method = "fork"


def _end_children() -> None:
    for process in _started:
        if process.daemon:
            process.terminate()
        process.join()


def _get_start_method(allow_none: bool = False) -> str | None:
    return _start_method if _start_method or allow_none else multiprocessing.get_all_start_methods()[0]


def _set_start_method(method: str | None, force: bool = False) -> None:
    global _start_method
    if _start_method and not force:
        raise emulated(RuntimeError("context has already been set"))
    _start_method = method


def _names(kind: type[Process]) -> dict[str, Any]:
    """Return the names of a context whose processes are of this kind."""
    return {
        "Process": kind,
        "Pool": functools.partial(process_pools.Pool, kind),
        "Pipe": pipes.pipe,
        "Queue": shared_objects.Queue,
        "SimpleQueue": shared_objects.Queue,
        "Event": shared_objects.Event,
        "Lock": shared_objects.Semaphore,
        "Semaphore": shared_objects.Semaphore,
        "Barrier": shared_objects.Barrier,
        "Value": shared_objects.Value,
        "Manager": shared_objects.Manager,
        "cpu_count": multiprocessing.cpu_count,
        "active_children": lambda: [each for each in _started if each.is_alive()],
        "get_start_method": lambda allow_none=False: kind._method or _get_start_method(allow_none),
        "set_start_method": _set_start_method,
        "get_context": _get_context,
    }


def _get_context(method: str | None = None) -> Bundle:
    return Bundle(**_names({None: Process, "fork": ForkProcess}.get(method, SpawnProcess)))


def _executor(max_workers: int | None = None, mp_context: Any = None, *args: Any, **kwargs: Any) -> Any:
    return process_pools.executor(mp_context.Process if mp_context else Process, max_workers, *args, **kwargs)


def install() -> None:
    module = imports.provide_to_users(multiprocessing, **_names(Process))
    futures = imports.provide_to_users(concurrent.futures, ProcessPoolExecutor=_executor)
    imports.provide_to_users(concurrent, futures=futures)
    vars(torch.multiprocessing).update(_names(Process))
    vars(sys.modules["torch.multiprocessing.spawn"]).update(
        multiprocessing=module, time=imports.virtual("time"), _prctl_pr_set_pdeathsig=lambda number: None
    )
    # torch would pass a tensor as shared memory, through a real socket. We pass a copy.
    reducers = vars(ForkingPickler)["_extra_reducers"]
    for kind in [kind for kind in reducers if kind.__module__.startswith("torch")]:
        del reducers[kind]
