"""This is the virtual pyzmq. The coordinator holds the sockets. Constants and exceptions are pyzmq's own."""

import builtins
import errno
import itertools
import json
import pickle
import sys
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import zmq

from ascendsim.guest.eventloop import loop, thread_switches
from ascendsim.guest.instrument import imports, locations
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.protocol import services
from ascendsim.protocol.commands import Arguments
from ascendsim.protocol.messages import Errno

_TYPES = {zmq.REQ, zmq.REP, zmq.ROUTER, zmq.DEALER, zmq.PUSH, zmq.PULL, zmq.PUB, zmq.SUB, zmq.XPUB, zmq.XSUB, zmq.PAIR}
_DEFAULTS: dict[int, Any] = {
    zmq.RCVTIMEO: -1, zmq.SNDTIMEO: -1, zmq.LINGER: -1, zmq.SNDHWM: 1000, zmq.RCVHWM: 1000, zmq.RECONNECT_IVL: 100,
    zmq.IDENTITY: b"", zmq.LAST_ENDPOINT: b"", zmq.IMMEDIATE: 0, zmq.ROUTER_MANDATORY: 0, zmq.ROUTER_HANDOVER: 0,
    zmq.XPUB_VERBOSE: 0,
}  # fmt: skip
# They tune buffers and keep-alives, and change nothing on a healthy connection.
_WITHOUT_EFFECT = ("SNDBUF", "RCVBUF", "IPV6", "BACKLOG", "RECONNECT_IVL_MAX", "TCP_KEEPALIVE", "HEARTBEAT_")
_handles, _moments = itertools.count(), itertools.count(1)


@dataclass
class Use:
    """This records when a socket was opened and last used, as numbers that only rise. The check `growth` needs it."""

    name: str
    where: str | None
    opened: int
    last_used: int = 0


_uses: dict[int, Use] = {}


def open_sockets() -> Iterable[Use]:
    return _uses.values()


def _ask(request: loop.Request[Arguments, Any], *arguments: Arguments.args, **options: Arguments.kwargs) -> Any:
    """Return the coordinator's answer, or raise what pyzmq raises for its error code."""
    thread_switches.maybe()
    answer = loop.call(request, *arguments, **options)
    if isinstance(answer, Errno):
        special = {errno.EAGAIN: zmq.Again, zmq.ETERM: zmq.ContextTerminated}
        raise emulated(special.get(answer.code, zmq.ZMQError)(answer.code))
    return answer


def _timeout_ns(milliseconds: float | None) -> int | None:
    return None if milliseconds is None or milliseconds < 0 else int(milliseconds * 10**6)


class Frame(bytearray):
    """This stands in for `zmq.Frame`.

    It is a bytearray, because a plain class cannot offer the buffer protocol before Python 3.12.
    """

    more = False
    __hash__ = object.__hash__  # type: ignore[assignment]

    @property
    def buffer(self) -> memoryview:
        return memoryview(self)

    @property
    def bytes(self) -> builtins.bytes:
        return builtins.bytes(self)


class MessageTracker:
    """This stands in for `zmq.MessageTracker`. It is done at once, because a message is copied when it is sent."""

    done = True

    def wait(self, timeout: float = -1) -> None:
        pass


class Socket:
    """This stands in for `zmq.Socket`. It is a handle to a socket that the coordinator holds."""

    def __init__(self, context: "Context", socket_type: int) -> None:
        if socket_type not in _TYPES:
            unsupported(f"the ZeroMQ socket type {zmq.SocketType(socket_type).name}")
        vars(self).update(context=context, closed=False, handle=next(_handles), _unsent=[], _unread=[])
        vars(self)["_options"] = {**_DEFAULTS, zmq.TYPE: socket_type}
        _uses[self.handle] = Use(f"{zmq.SocketType(socket_type).name} sockets", locations.here(), next(_moments))
        loop.post(services.Zmq.open, self.handle, context.handle, int(socket_type))

    context: "Context"
    closed: bool
    handle: int
    _options: dict[int, Any]
    _unsent: list[bytes]  # frames sent with SNDMORE
    _unread: list[bytes]  # the rest of the message that is being received

    @classmethod
    def shadow(cls, socket: Self) -> Self:
        return getattr(socket, "plain", socket)

    def __hash__(self) -> int:
        return self.handle

    def __getattr__(self, name: str) -> Any:
        if name.upper() not in zmq.SocketOption.__members__:
            if not name.startswith("_") and callable(getattr(zmq.Socket, name, None)):
                return lambda *args, **kwargs: unsupported(f"zmq.Socket.{name}")
            raise AttributeError(name, name=name, obj=self)
        return self.getsockopt(zmq.SocketOption[name.upper()])

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "hwm":
            self.set_hwm(value)
        elif name.upper() in zmq.SocketOption.__members__:
            self.setsockopt(zmq.SocketOption[name.upper()], value)
        else:
            vars(self)[name] = value

    def setsockopt(self, option: int, value: Any) -> None:
        self._check_open()
        name = zmq.SocketOption(option).name
        if isinstance(value, str):
            raise emulated(TypeError("unicode not allowed, use setsockopt_string"))
        if option in _DEFAULTS or option in (zmq.SUBSCRIBE, zmq.UNSUBSCRIBE):
            _ask(services.Zmq.set_option, self.handle, int(option), value)
        elif value and not name.startswith(_WITHOUT_EFFECT):
            unsupported(f"the ZeroMQ option {name}")
        self._options[option] = value

    def getsockopt(self, option: int) -> Any:
        self._check_open()
        if option == zmq.RCVMORE:
            return int(bool(self._unread))
        if option == zmq.EVENTS:
            return self.poll(0, zmq.POLLIN | zmq.POLLOUT)
        if option not in self._options:
            unsupported(f"the ZeroMQ option {zmq.SocketOption(option).name}")
        return self._options[option]

    def setsockopt_string(self, option: int, value: str, encoding: str = "utf-8") -> None:
        self.setsockopt(option, value.encode(encoding))

    def getsockopt_string(self, option: int, encoding: str = "utf-8") -> str:
        return self.getsockopt(option).decode(encoding)

    set, get, set_string, get_string = setsockopt, getsockopt, setsockopt_string, getsockopt_string

    def set_hwm(self, value: int) -> None:
        self.setsockopt(zmq.SNDHWM, value)
        self.setsockopt(zmq.RCVHWM, value)

    def subscribe(self, topic: str | bytes) -> None:
        self.setsockopt(zmq.SUBSCRIBE, topic.encode() if isinstance(topic, str) else topic)

    def unsubscribe(self, topic: str | bytes) -> None:
        self.setsockopt(zmq.UNSUBSCRIBE, topic.encode() if isinstance(topic, str) else topic)

    def bind(self, addr: str) -> None:
        self._attach(services.Zmq.bind, addr)

    def connect(self, addr: str) -> None:
        self._attach(services.Zmq.connect, addr)

    def bind_to_random_port(self, addr: str) -> int:
        self.bind(f"{addr}:*")
        return int(self.getsockopt(zmq.LAST_ENDPOINT).rpartition(b":")[2])

    def disconnect(self, addr: str) -> None:
        self._check_open()
        _ask(services.Zmq.detach, self.handle, locations.strip_scratch_path(addr))

    unbind = disconnect

    def monitor(self, addr: str | None, events: int = zmq.EVENT_ALL) -> None:
        self._check_open()
        if events & ~(zmq.EVENT_DISCONNECTED | zmq.EVENT_MONITOR_STOPPED):
            unsupported("a ZeroMQ monitor for other events than DISCONNECTED and MONITOR_STOPPED")
        _ask(services.Zmq.monitor, self.handle, addr, int(events))

    def disable_monitor(self) -> None:
        self.monitor(None, 0)

    def send(self, data: Any, flags: int = 0, copy: bool = True, track: bool = False) -> MessageTracker | None:
        self._check_open()
        if isinstance(data, str):
            raise emulated(TypeError("unicode not allowed, use send_string"))
        self._unsent.append(bytes(memoryview(data)))
        if not flags & zmq.SNDMORE:
            frames, self._unsent = [*self._unsent[:-1], loop.stamped(self._unsent[-1])], []
            self._carry(services.Zmq.send, self.handle, frames, self._wait_ns(flags, zmq.SNDTIMEO), locations.sender())
        return None if copy else MessageTracker()

    def send_multipart(
        self, msg_parts: Sequence[Any], flags: int = 0, copy: bool = True, track: bool = False
    ) -> MessageTracker | None:
        for index, part in enumerate(msg_parts):
            try:
                memoryview(part)
            except TypeError:
                raise emulated(TypeError(f"Frame {index} ({part!r}) does not support the buffer interface.")) from None
        for part in msg_parts[:-1]:
            self.send(part, flags | zmq.SNDMORE)
        return self.send(msg_parts[-1], flags, copy, track)

    def recv(self, flags: int = 0, copy: bool = True, track: bool = False) -> Any:
        self._check_open()
        if not self._unread:
            frames = self._carry(services.Zmq.receive, self.handle, self._wait_ns(flags, zmq.RCVTIMEO))
            self._unread = list(map(loop.received, frames))
        if copy:
            return self._unread.pop(0)
        frame = Frame(self._unread.pop(0))
        frame.more = bool(self._unread)
        return frame

    def recv_multipart(self, flags: int = 0, copy: bool = True, track: bool = False) -> list[Any]:
        frames = [self.recv(flags, copy)]
        while self._unread:
            frames.append(self.recv(flags, copy))
        return frames

    def send_string(self, u: str, flags: int = 0, copy: bool = True, encoding: str = "utf-8") -> None:
        self.send(u.encode(encoding), flags)

    def recv_string(self, flags: int = 0, encoding: str = "utf-8") -> str:
        return self.recv(flags).decode(encoding)

    def send_json(self, obj: Any, flags: int = 0) -> None:
        self.send_string(json.dumps(obj), flags)

    def recv_json(self, flags: int = 0) -> Any:
        return json.loads(self.recv(flags))

    def send_pyobj(self, obj: Any, flags: int = 0, protocol: int = pickle.DEFAULT_PROTOCOL) -> None:
        self.send(pickle.dumps(obj, protocol), flags)

    def recv_pyobj(self, flags: int = 0) -> Any:
        return pickle.loads(self.recv(flags))

    def poll(self, timeout: float | None = None, flags: int = zmq.POLLIN) -> int:
        self._check_open()
        poller = Poller()
        poller.register(self, flags)
        return dict(poller.poll(timeout)).get(self, 0)

    def close(self, linger: int | None = None) -> None:
        """Close the socket without waiting, because finalizers call this too."""
        if not self.closed:
            self.closed = True
            _uses.pop(self.handle, None)
            if linger is not None:
                loop.post(services.Zmq.set_option, self.handle, int(zmq.LINGER), linger)
            loop.post(services.Zmq.close, self.handle)

    def __del__(self) -> None:
        if "handle" in vars(self):
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _attach(self, operation: loop.Request[[int, str, str | None, bool], str | Errno], address: str) -> None:
        self._check_open()
        where = locations.here()
        resolved = _ask(
            operation, self.handle, locations.strip_scratch_path(address), where, not locations.is_plumbing(where)
        )
        self._options[zmq.LAST_ENDPOINT] = resolved.encode()
        if use := _uses.get(self.handle):
            use.name += f" for {address}" if operation is services.Zmq.connect else ""

    def _carry(
        self, request: loop.Request[Arguments, Any], *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Any:
        try:
            return _ask(request, *arguments, **options)
        finally:
            if use := _uses.get(self.handle):
                use.last_used = next(_moments)

    def _wait_ns(self, flags: int, option: int) -> int | None:
        return 0 if flags & zmq.DONTWAIT else _timeout_ns(self._options[option])

    def _check_open(self) -> None:
        if self.closed:
            raise emulated(zmq.ZMQError(zmq.ENOTSOCK))


class Poller:
    """This stands in for `zmq.Poller`. It waits in virtual time."""

    def __init__(self) -> None:
        self._wanted: dict[Any, int] = {}

    @property
    def sockets(self) -> list[tuple[Any, int]]:
        return list(self._wanted.items())

    def __contains__(self, socket: Any) -> bool:
        return socket in self._wanted

    def register(self, socket: Any, flags: int = zmq.POLLIN | zmq.POLLOUT) -> None:
        if flags:
            self._wanted[socket] = int(flags)
        else:
            self._wanted.pop(socket, None)

    modify = register

    def unregister(self, socket: Any) -> None:
        del self._wanted[socket]

    def poll(self, timeout: float | None = None) -> list[tuple[Any, int]]:
        """Wait for sockets, or for the numbers of virtual pipes, such as a child's sentinel."""
        things = [thing if isinstance(thing, Socket | int) else thing.fileno() for thing in self._wanted]
        wanted = list(self._wanted.values())
        begun = [
            flags & zmq.POLLIN if getattr(t, "_unread", None) else 0 for t, flags in zip(things, wanted, strict=True)
        ]
        items = [
            ("zmq", thing.handle, flags) if isinstance(thing, Socket) else ("pipe", thing, flags)
            for thing, flags in zip(things, wanted, strict=True)
        ]
        found = loop.call(services.Processes.poll, items, 0 if any(begun) else _timeout_ns(timeout))
        for events in found:
            if isinstance(events, Errno):
                raise emulated((zmq.ContextTerminated if events.code == zmq.ETERM else zmq.ZMQError)(events.code))
        return [
            (thing, events | extra) for thing, events, extra in zip(things, found, begun, strict=True) if events | extra
        ]


class Context:
    """This stands in for `zmq.Context`, and makes virtual sockets."""

    _shared: ClassVar["Context | None"] = None

    def __init__(self, io_threads: int = 1) -> None:
        self.handle, self.closed = next(_handles), False
        self.sockopts: dict[int, Any] = {}
        self._sockets: weakref.WeakValueDictionary[int, Socket] = weakref.WeakValueDictionary()

    @classmethod
    def instance(cls, io_threads: int = 1) -> "Context":
        if cls._shared is None or cls._shared.closed:
            cls._shared = cls()
        return cls._shared

    def socket(self, socket_type: int) -> Socket:
        if self.closed:
            raise emulated(zmq.ZMQError(zmq.ENOTSUP))
        socket = Socket(self, socket_type)
        self._sockets[socket.handle] = socket
        for option, value in self.sockopts.items():
            socket.setsockopt(option, value)
        return socket

    def setsockopt(self, option: int, value: Any) -> None:
        self.sockopts[option] = value

    def set(self, option: int, value: int) -> None:
        """Ignore the option. A context's options are only limits and thread counts."""

    def get(self, option: int) -> int:
        limits: dict[int, int] = {zmq.IO_THREADS: 1, zmq.MAX_SOCKETS: 1023, zmq.SOCKET_LIMIT: 65535}
        return limits[option] if option in limits else unsupported(f"the ZeroMQ context option {option}")

    def term(self) -> None:
        if not self.closed:
            self.closed = True
            if loop.current():
                loop.call(services.Zmq.terminate, self.handle)

    def destroy(self, linger: int | None = None) -> None:
        for socket in list(self._sockets.values()):
            socket.close(linger)
        self.term()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.destroy()


def _unreachable(socket: Any, address: str, *args: Any, **kwargs: Any) -> None:
    unsupported(f"a ZeroMQ socket for {address} that a library, and not the target, opens")


def install() -> None:
    ours = {kind.__name__: kind for kind in (Context, Socket, Poller, Frame, MessageTracker)}
    for name, module in list(sys.modules.items()):
        if name == "zmq" or name.startswith("zmq.sugar"):
            imports.provide(module, **{name: kind for name, kind in ours.items() if hasattr(module, name)})
    imports.virtual("zmq").sugar = imports.virtual("zmq.sugar")
    # libzmq opens its sockets in native code, where the audit hook cannot see.
    zmq.Socket.bind = zmq.Socket.connect = _unreachable  # type: ignore[assignment, method-assign]
