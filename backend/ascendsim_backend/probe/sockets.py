"""This module reports the ZeroMQ sockets of connectors, and their messages. An engine's own plumbing stays out."""

import errno
import functools
import itertools
import os
import weakref
from collections.abc import Callable
from typing import Any, Literal

from ascendsim.events import EndpointOpened, MessageCarried
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import this_process
from ascendsim_backend.messages import BindRefused, EndpointClosed
from ascendsim_backend.probe import wire

_numbers = itertools.count()
_endpoints: "weakref.WeakKeyDictionary[Any, list[int]]" = weakref.WeakKeyDictionary()
_addresses: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()


def opened(kind: str, mode: Literal["bind", "connect"], address: str, where: str | None) -> int:
    number = os.getpid() << 24 | next(_numbers)
    this_process().emit(
        EndpointOpened,
        endpoint=number,
        instance=this_process().spec.instance,
        process=this_process().spec.name,
        type=kind,
        mode=mode,
        address=locations.strip_scratch_path(address),
        where=where,
    )
    return number


def watch(zmq: Any) -> None:
    def attaching(mode: Literal["bind", "connect"], method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def attach(socket: Any, addr: str) -> Any:
            where = locations.here()
            if where is None or locations.is_plumbing(where):
                return pass_on(method, socket, addr)
            try:
                result = pass_on(method, socket, addr)
            except zmq.ZMQError as error:
                if error.errno == errno.EADDRINUSE:
                    this_process().emit(
                        BindRefused,
                        instance=this_process().spec.instance,
                        process=this_process().spec.name,
                        address=locations.strip_scratch_path(addr),
                        where=where,
                    )
                raise
            address = socket.getsockopt_string(zmq.LAST_ENDPOINT) if mode == "bind" else addr
            _addresses[socket] = address
            _endpoints.setdefault(socket, []).append(opened(zmq.SocketType(socket.type).name, mode, address, where))
            return result

        return attach

    def telling(method: Callable[..., Any], event: type, when: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(socket: Any, *args: Any, **kwargs: Any) -> Any:
            result = pass_on(method, socket, *args, **kwargs)
            if socket in _endpoints and when(socket, *args, **kwargs):
                for number in _endpoints[socket]:  # ZeroMQ does not tell which of them a message took
                    this_process().emit(event, number)
            return result

        return call

    kind = zmq.Socket
    kind.bind, kind.connect = attaching("bind", kind.bind), attaching("connect", kind.connect)
    kind.send = telling(kind.send, MessageCarried, lambda socket, data, flags=0, *a, **k: not flags & zmq.SNDMORE)
    kind.recv = telling(kind.recv, MessageCarried, lambda socket, *a, **k: not socket.getsockopt(zmq.RCVMORE))
    wire.lay(zmq, _addresses)
    kind.close = telling(kind.close, EndpointClosed, lambda *a, **k: True)
