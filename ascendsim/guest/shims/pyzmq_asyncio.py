"""This is the virtual `zmq.asyncio`. As in pyzmq, a call that need not wait returns a future that is already done."""

import asyncio
from collections.abc import Callable
from typing import Any

import zmq
import zmq.asyncio

from ascendsim.guest.instrument import imports
from ascendsim.guest.shims import pyzmq
from ascendsim.guest.shims.stdlib.asyncio import in_thread


def _future(
    call: Callable[[int], Any], flags: int, ready: Callable[[], bool], *, waits: bool = False
) -> "asyncio.Future[Any]":
    """Return a future for a call. Waiting takes nothing from the socket, so a cancelled wait loses no message."""
    future = asyncio.get_running_loop().create_future()

    def attempt(waited: "asyncio.Future[bool] | None" = None) -> None:
        if future.done():
            return
        try:
            if waited and not waited.result():
                future.set_exception(zmq.Again())
            else:
                future.set_result(call(flags | zmq.DONTWAIT))
        except zmq.Again as error:
            if flags & zmq.DONTWAIT:
                future.set_exception(error)
            else:
                in_thread(ready).add_done_callback(attempt)
        except zmq.ZMQError as error:
            future.set_exception(error)

    in_thread(ready).add_done_callback(attempt) if waits and not flags & zmq.DONTWAIT else attempt()
    return future


class Socket:
    """An asyncio socket passes every call that does not wait to its plain socket."""

    def __init__(self, plain: pyzmq.Socket) -> None:
        vars(self)["plain"] = plain

    plain: pyzmq.Socket

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.plain, name)
        if name.startswith("send"):
            return lambda data, flags=0, **options: _future(
                lambda flags: method(data, flags, **options), flags, self._waiter(zmq.POLLOUT, zmq.SNDTIMEO)
            )
        if name.startswith("recv"):
            return lambda flags=0, **options: _future(
                lambda flags: method(flags, **options), flags, self._waiter(zmq.POLLIN, zmq.RCVTIMEO), waits=True
            )
        return method

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.plain, name, value)

    def __enter__(self) -> "Socket":
        return self

    def __exit__(self, *error: object) -> None:
        self.plain.close()

    def poll(self, timeout: float | None = None, flags: int = zmq.POLLIN) -> "asyncio.Future[Any]":
        return in_thread(lambda: self.plain.poll(timeout, flags))

    def _waiter(self, event: int, option: int) -> Callable[[], bool]:
        return lambda: bool(self.plain.poll(self.plain.getsockopt(option), event))


class Poller(pyzmq.Poller):
    """This stands in for `zmq.asyncio.Poller`, whose `poll` is awaited."""

    def poll(self, timeout: float | None = None) -> Any:
        plain, sockets = pyzmq.Poller(), {getattr(socket, "plain", socket): socket for socket, _ in self.sockets}
        for socket, flags in self.sockets:
            plain.register(getattr(socket, "plain", socket), flags)
        return in_thread(lambda: [(sockets[socket], events) for socket, events in plain.poll(timeout)])


class Context(pyzmq.Context):
    """This stands in for `zmq.asyncio.Context`, and makes virtual asyncio sockets."""

    _shared = None

    def __init__(self, io_threads: int | pyzmq.Context = 1) -> None:
        super().__init__()
        if isinstance(io_threads, pyzmq.Context):  # it shadows that one
            vars(self).update(vars(io_threads))

    def socket(self, socket_type: int) -> Any:
        return Socket(super().socket(socket_type))


def install() -> None:
    imports.virtual("zmq").asyncio = imports.provide(zmq.asyncio, Context=Context, Socket=Socket, Poller=Poller)
