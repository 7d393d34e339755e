"""A connection carries one HTTP request and its answer between two simulated processes."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from typing import Any

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.protocol import services
from ascendsim.protocol.messages import HttpRequest

Key = tuple[int, int]  # These are the client's process, and a number of its own.
Message = tuple[Any, ...]

_ends: dict[Key, "End"] = {}
_numbers = itertools.count()
_acceptors: dict[int, Callable[["End", HttpRequest], object]] = {}  # by port
watchers: list[Callable[[HttpRequest, "End"], None]] = []  # These get each request that this process sends.


class End:
    """This is one end of a simulated HTTP connection. Either a thread or a coroutine may wait on it."""

    def __init__(self, key: Key) -> None:
        self._key, self._inbox, self._threads = key, deque[Message](), loop.WaitQueue()
        self._futures: list[asyncio.Future[None]] = []
        self.is_over = False
        _ends[key] = self

    def put(self, *message: Any) -> None:
        self.is_over |= message[0] == "reset"
        self._inbox.append(message)
        self._threads.notify()
        for future in self._futures:
            future.get_loop().call_soon_threadsafe(_wake, future)
        self._futures.clear()

    def take(self, timeout_s: float | None) -> Message:
        return self._inbox.popleft() if self._inbox or self._threads.wait(timeout_s) else ("timeout",)

    async def wait(self, timeout_s: float | None = None) -> Message:
        try:
            async with asyncio.timeout(timeout_s):
                while not self._inbox:
                    self._futures.append(asyncio.get_running_loop().create_future())
                    await self._futures[-1]
        except TimeoutError:
            return ("timeout",)
        return self._inbox.popleft()

    def send(self, *message: Any) -> None:
        if not self.is_over:
            loop.tell_proxy()
            loop.post(services.Web.send, self._key, *message)

    def close(self) -> None:
        if _ends.pop(self._key, None):
            self.send("reset")


def _wake(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


def connect(request: HttpRequest) -> End:
    end = End(key := (this_process().spec.number, next(_numbers)))
    for watcher in watchers:
        watcher(request, end)
    loop.tell_proxy()
    loop.post(services.Web.open, key, request)
    return end


def accept(port: int, acceptor: Callable[[End, HttpRequest], object]) -> None:
    _acceptors[port] = acceptor


def arrive(key: Key, kind: str, *fields: Any) -> None:
    if kind == "request":
        _acceptors[fields[0].port](End(key), fields[0])
    elif key in _ends:
        _ends[key].put(kind, *fields)
