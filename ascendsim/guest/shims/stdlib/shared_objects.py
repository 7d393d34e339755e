"""These objects of `multiprocessing` are shared between simulated processes. Each keeps its content in a pipe."""

import pickle
import queue
import threading
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, Self

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.shims.stdlib.pipes import new_pipe, wait
from ascendsim.protocol import services

_POLL_NS = 100_000  # A loop that asks a queue again and again must let time pass.


def _write(pipe: int, value: Any) -> None:
    loop.post(services.Pipes.write, [pipe], loop.stamped(pickle.dumps(value)))


def _read(pipe: int, block: bool, timeout: float | None, error: type[Exception]) -> Any:
    message = loop.call(services.Pipes.read, pipe, loop.timeout_ns(timeout if block else 0))
    if message is None:
        raise emulated(error())
    return pickle.loads(loop.received(message))


def _is_empty(pipe: int) -> bool:
    loop.sleep_ns(_POLL_NS)
    return not loop.call(services.Pipes.readable, pipe)


class Queue:
    """This stands in for `multiprocessing.Queue`.

    One pipe holds the items. If the queue is bounded, a second pipe holds a message for each free place.
    """

    def __init__(self, maxsize: int = 0) -> None:
        self._items = new_pipe()
        self._room = new_pipe() if maxsize > 0 else None
        for _ in range(maxsize):
            self._make_room()

    def _make_room(self) -> None:
        if self._room:
            _write(self._room, None)

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        if self._room:
            _read(self._room, block, timeout, queue.Full)
        _write(self._items, obj)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        item = _read(self._items, block, timeout, queue.Empty)
        self._make_room()
        return item

    def put_nowait(self, obj: Any) -> None:
        self.put(obj, False)

    def get_nowait(self) -> Any:
        return self.get(False)

    def empty(self) -> bool:
        return _is_empty(self._items)

    def full(self) -> bool:
        return self._room is not None and _is_empty(self._room)

    def close(self) -> None:
        """Do nothing, because no thread feeds this queue."""

    join_thread = cancel_join_thread = close


class Semaphore:
    """This stands in for a lock or a semaphore of `multiprocessing`. A pipe holds a message for each free place."""

    def __init__(self, value: int = 1) -> None:
        self._pipe = new_pipe()
        for _ in range(value):
            self.release()

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        try:
            _read(self._pipe, block, timeout, queue.Empty)
        except queue.Empty:
            return False
        return True

    def release(self, *error: object) -> None:
        _write(self._pipe, None)

    __enter__, __exit__ = acquire, release


class Event:
    """This stands in for `multiprocessing.Event`. It is set while its pipe holds a message."""

    def __init__(self) -> None:
        self._pipe = new_pipe()

    def set(self) -> None:
        _write(self._pipe, None)

    def clear(self) -> None:
        while self.is_set():
            _read(self._pipe, True, None, queue.Empty)

    def is_set(self) -> bool:
        return not _is_empty(self._pipe)

    def wait(self, timeout: float | None = None) -> bool:
        return bool(wait([self._pipe], timeout))


class Barrier:
    """This stands in for `multiprocessing.Barrier`. Two gates take turns, so that it can be used again."""

    def __init__(self, parties: int, action: None = None, timeout: float | None = None) -> None:
        self.parties, self._timeout = parties, timeout
        self._arrivals, self._gates = Value("i", 0), (Semaphore(0), Semaphore(0))

    def wait(self, timeout: float | None = None) -> int:
        with self._arrivals.get_lock():
            passage, index = divmod(self._arrivals.value, self.parties)
            self._arrivals.value += 1
        gate = self._gates[passage % 2]
        for _ in range(self.parties if index == self.parties - 1 else 0):
            gate.release()
        if not gate.acquire(timeout=timeout or self._timeout):
            raise emulated(threading.BrokenBarrierError())
        return int(index)


class Value:
    """This stands in for `multiprocessing.Value`."""

    def __init__(self, typecode_or_type: object, value: Any = 0, *, lock: object = True) -> None:
        self._content, self._lock = SharedDict(value=value), Semaphore()

    def get_lock(self) -> Semaphore:
        return self._lock

    @property
    def value(self) -> Any:
        return self._content["value"]

    @value.setter
    def value(self, value: Any) -> None:
        self._content["value"] = value


class SharedDict(MutableMapping[Any, Any]):
    """This stands in for the dictionary of a `multiprocessing.Manager`.

    A pipe holds its only copy. So while one process has taken that copy, the others wait, as they would for a lock.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._pipe = new_pipe()
        _write(self._pipe, dict(*args, **kwargs))

    def _use(self, action: Callable[..., Any], *arguments: Any) -> Any:
        content = _read(self._pipe, True, None, queue.Empty)
        try:
            return action(content, *arguments)
        except KeyError as error:
            raise emulated(error) from None
        finally:
            _write(self._pipe, content)

    def __getitem__(self, key: Any) -> Any:
        return self._use(dict.__getitem__, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._use(dict.__setitem__, key, value)

    def __delitem__(self, key: Any) -> None:
        self._use(dict.__delitem__, key)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._use(list))

    def __len__(self) -> int:
        return int(self._use(len))


class Manager:
    """This stands in for `multiprocessing.Manager()`. It offers no shared list."""

    dict, Queue, Event, Lock, Barrier, Value = SharedDict, Queue, Event, Semaphore, Barrier, Value

    def shutdown(self, *error: object) -> None:
        """Do nothing, because no process serves these objects."""

    def __enter__(self) -> Self:
        return self

    __exit__ = shutdown
