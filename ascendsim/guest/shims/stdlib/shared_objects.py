"""These objects of `multiprocessing` are shared between simulated processes. Each keeps its content in a pipe."""

import pickle
import queue
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.shims.stdlib.pipes import new_pipe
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
    """This stands in for `multiprocessing.Manager()`. It offers only shared dictionaries."""

    dict = SharedDict

    def shutdown(self) -> None:
        """Do nothing, because no process serves these objects."""
