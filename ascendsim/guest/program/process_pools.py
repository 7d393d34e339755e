"""A pool of processes is a pool of virtual threads, each of which passes its jobs on to a process of its own."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from typing import Any, Self

from ascendsim.guest.instrument import attribution, imports
from ascendsim.guest.instrument.attribution import emulated, pass_on
from ascendsim.guest.instrument.unsupported import Bundle
from ascendsim.guest.shims.stdlib import pipes, threading


def _work(connection: pipes.Connection, initializer: Callable[..., Any] | None, initargs: Iterable[Any]) -> None:
    if initializer:
        pass_on(initializer, *initargs)
    while job := connection.recv():
        try:
            connection.send((pass_on(job), None))
        except Exception as error:
            attribution.check_for_gap(error)
            connection.send((None, error))


def executor(kind: type, max_workers: int | None = None, initializer: Any = None, initargs: Any = ()) -> Any:
    """Return what stands in for a `ProcessPoolExecutor`, with processes of this kind."""
    futures, own = imports.virtual("concurrent.futures"), threading.Local()
    workers: list[tuple[Any, pipes.Connection]] = []

    def pass_to_a_process(job: Callable[[], Any]) -> Any:
        if not hasattr(own, "connection"):
            own.connection, theirs = pipes.pipe()
            own.process = kind(target=_work, args=(theirs, initializer, initargs), daemon=True)
            own.process.start()
            workers.append((own.process, own.connection))
        pass_on(own.connection.send, job)
        if own.connection not in pipes.wait([own.connection, own.process.sentinel]):
            raise emulated(BrokenExecutor("a process in the pool has ended abruptly"))
        result, error = own.connection.recv()
        if error:
            raise emulated(error)
        return result

    class Executor(futures.ThreadPoolExecutor):  # type: ignore[name-defined]
        """This executor's threads only wait for their processes."""

        def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return super().submit(pass_to_a_process, functools.partial(function, *args, **kwargs))

        def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
            super().shutdown(wait, cancel_futures=cancel_futures)
            while wait and workers:
                process, connection = workers.pop()
                connection.send(None)
                process.join()

    return Executor(max_workers or os.cpu_count())


class Pool:
    """This stands in for `multiprocessing.Pool`."""

    def __init__(self, kind: type, processes: int | None = None, initializer: Any = None, initargs: Any = ()) -> None:
        self._executor = executor(kind, processes, initializer, initargs)

    def apply_async(self, func: Callable[..., Any], args: Iterable[Any] = (), kwds: Any = None) -> Bundle:
        future = self._executor.submit(func, *args, **kwds or {})
        return Bundle(get=future.result, ready=future.done)

    def apply(self, func: Callable[..., Any], args: Iterable[Any] = (), kwds: Any = None) -> Any:
        return self.apply_async(func, args, kwds).get()

    def imap(self, func: Callable[..., Any], iterable: Iterable[Any], chunksize: int | None = None) -> Iterator[Any]:
        return self._executor.map(func, iterable)

    imap_unordered = imap

    def map(self, func: Callable[..., Any], iterable: Iterable[Any], chunksize: int | None = None) -> list[Any]:
        return list(self.imap(func, iterable))

    def starmap(self, func: Callable[..., Any], iterable: Iterable[Any], chunksize: int | None = None) -> list[Any]:
        return [each.get() for each in [self.apply_async(func, args) for args in iterable]]

    def close(self) -> None:
        """Do nothing, because `join` waits for the jobs."""

    def join(self) -> None:
        self._executor.shutdown()

    def terminate(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.terminate()
