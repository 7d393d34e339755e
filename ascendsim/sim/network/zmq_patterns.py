"""Each of ZeroMQ's socket types decides which pipe a message leaves on, and which pipe is read next.

`tests/sim/network/test_zeromq.py` compares this module with pyzmq.
"""

import errno
from collections import deque
from dataclasses import dataclass, field
from typing import Any, ClassVar

import zmq

from ascendsim.sim.network.addresses import Address, Listener
from ascendsim.sim.world import SimProcess

Frames = list[bytes]


@dataclass(eq=False)
class Endpoint:
    """An endpoint is one bind or one connect of a socket to an address."""

    socket: "Socket"
    address: Address
    number: int | None  # None for an engine's own plumbing, which stays out of the event log
    listener: Listener | None = None  # None if it dials
    open: bool = True


@dataclass(eq=False)
class Pipe:
    """A pipe is one socket's end of a connection.

    A connecting socket has it from `connect` on, and keeps it across peers.
    """

    endpoint: Endpoint
    peer: "Pipe | None" = None
    inbound: deque[Frames] = field(default_factory=deque)
    unsent: deque[Frames] = field(default_factory=deque)
    identity: bytes | None = None  # the peer's, as a ROUTER knows it
    topics: list[bytes] = field(default_factory=list)  # the peer's, as a PUB knows them
    ended: bool = False  # the peer is gone for good; what it sent can still be read
    in_flight: int = 0
    resets: int = 0  # what was in flight at one is lost
    last_arrival_ns: int = 0


class Socket:
    """A socket sends to its pipes in turn, and receives from them in turn. It raises OSError with ZeroMQ's code."""

    peers: ClassVar[tuple[str, ...]]
    sends: ClassVar[bool] = True
    receives: ClassVar[bool] = True

    def __init__(self, process: SimProcess, context: int) -> None:
        self.process, self.context = process, context
        self.options: dict[int, Any] = {zmq.SNDHWM: 1000, zmq.LINGER: -1, zmq.RECONNECT_IVL: 100}
        self.endpoints: list[Endpoint] = []
        self.pipes: list[Pipe] = []
        self.topics: list[bytes] = []
        self.terminated = False
        self.monitor: tuple[Socket, int] | None = None  # This PAIR socket tells of these events.
        self.purpose = ""  # The target's function of this name has sent the last message.

    @property
    def type(self) -> str:
        return type(self).__name__.upper()

    def greet(self, pipe: Pipe, peer: "Socket") -> bool:
        """Take a new connection. Return False if this socket will not use it."""
        return True

    def route(self, frames: Frames) -> list[tuple[Pipe, Frames]] | None:
        """Return the pipes that the message goes to, or None if sending would block."""
        if not self.sends:
            raise OSError(errno.ENOTSUP, "")
        pipe = self._next_writable()
        return None if pipe is None else [(self._served(pipe), frames)]

    def take(self) -> Frames | None:
        if not self.receives:
            raise OSError(errno.ENOTSUP, "")
        pipe = self._next_readable()
        return None if pipe is None else self._served(pipe).inbound.popleft()

    def events(self) -> int:
        readable = self.receives and self._next_readable()
        writable = self.sends and self._next_writable()
        return (zmq.POLLIN if readable else 0) | (zmq.POLLOUT if writable else 0)

    def is_violation(self, frames: Frames) -> bool:
        """Return whether the message breaks the protocol. Over tcp or ipc, that ends the connection for ever."""
        return False

    def _accepts(self, pipe: Pipe, frames: Frames) -> bool:
        """Return whether the socket takes this message. Other messages are dropped silently."""
        return True

    def _has_room(self, pipe: Pipe) -> bool:
        # Once there is a peer, the kernel's buffers and the peer's queue take far more than the high-water mark.
        if pipe.ended or (pipe.peer is None and self.options.get(zmq.IMMEDIATE)):
            return False
        return not 0 < self.options[zmq.SNDHWM] <= len(pipe.unsent)

    def _next_writable(self) -> Pipe | None:
        return next((pipe for pipe in self.pipes if self._has_room(pipe)), None)

    def _next_readable(self) -> Pipe | None:
        for pipe in list(self.pipes):
            while pipe.inbound and not self._accepts(pipe, pipe.inbound[0]):
                pipe.inbound.popleft()
            if pipe.inbound:
                return pipe
            if pipe.ended and not pipe.in_flight:
                self.pipes.remove(pipe)
        return None

    def _served(self, pipe: Pipe) -> Pipe:
        self.pipes.remove(pipe)
        self.pipes.append(pipe)
        return pipe


class Dealer(Socket):
    """A DEALER socket sends to its peers in turn, and receives from them in turn."""

    peers = ("ROUTER", "REP", "DEALER")


class Push(Socket):
    """A PUSH socket sends to its peers in turn, and cannot receive."""

    peers = ("PULL",)
    receives = False


class Pull(Socket):
    """A PULL socket receives from its peers in turn, and cannot send."""

    peers = ("PUSH",)
    sends = False


class Pair(Socket):
    """A PAIR socket talks to only one peer."""

    peers = ("PAIR",)

    def greet(self, pipe: Pipe, peer: Socket) -> bool:
        return all(other is pipe or other.ended for other in self.pipes)


class Req(Socket):
    """A REQ socket sends a request, and then waits for the reply of the peer that it asked."""

    peers = ("REP", "ROUTER")
    _asked: Pipe | None = None

    def route(self, frames: Frames) -> list[tuple[Pipe, Frames]] | None:
        if self._asked:
            raise OSError(zmq.EFSM, "")
        routes = super().route([b"", *frames])
        if routes:
            self._asked = routes[0][0]
            for pipe in self.pipes:  # so that a late reply is not taken for this one
                pipe.inbound.clear()
        return routes

    def take(self) -> Frames | None:
        if not self._asked:
            raise OSError(zmq.EFSM, "")
        frames = super().take()
        if frames is None:
            return None
        self._asked = None
        return frames[1:]

    def events(self) -> int:
        if self._asked:
            return zmq.POLLIN if self._next_readable() else 0
        return zmq.POLLOUT if self._next_writable() else 0

    def is_violation(self, frames: Frames) -> bool:
        return len(frames) < 2 or len(frames[0]) not in (0, 4)  # a delimiter, or a request id

    def _accepts(self, pipe: Pipe, frames: Frames) -> bool:
        from_the_one_asked = self._asked is None or self._asked is pipe or self._asked not in self.pipes
        return from_the_one_asked and len(frames) > 1 and not frames[0]


class Rep(Socket):
    """A REP socket receives a request, and must reply to its sender before it receives the next."""

    peers = ("REQ", "DEALER")
    _owed: tuple[Pipe, Frames] | None = None

    def route(self, frames: Frames) -> list[tuple[Pipe, Frames]]:
        if not self._owed:
            raise OSError(zmq.EFSM, "")
        (pipe, envelope), self._owed = self._owed, None
        return [(pipe, envelope + frames)] if self._has_room(pipe) else []

    def take(self) -> Frames | None:
        if self._owed:
            raise OSError(zmq.EFSM, "")
        pipe = self._next_readable()
        if pipe is None:
            return None
        frames = self._served(pipe).inbound.popleft()
        body = frames.index(b"") + 1
        self._owed = pipe, frames[:body]
        return frames[body:]

    def events(self) -> int:
        if self._owed:
            return zmq.POLLOUT
        return zmq.POLLIN if self._next_readable() else 0

    def _accepts(self, pipe: Pipe, frames: Frames) -> bool:
        return b"" in frames[:-1]


class Router(Socket):
    """A ROUTER socket puts the sender's identity before each message, and sends to the peer that a message names."""

    peers = ("REQ", "DEALER", "ROUTER")
    _named = 0

    def greet(self, pipe: Pipe, peer: Socket) -> bool:
        if pipe.identity is not None:  # a dialling ROUTER keeps the name of its first peer
            return True
        identity = peer.options.get(zmq.IDENTITY)
        if holder := identity and self._pipe_to(identity):
            if not self.options.get(zmq.ROUTER_HANDOVER):
                return False
            holder.identity, holder.ended = self._new_identity(), True
        pipe.identity = identity or self._new_identity()
        return True

    def route(self, frames: Frames) -> list[tuple[Pipe, Frames]] | None:
        if len(frames) < 2:
            return []
        pipe = self._pipe_to(frames[0])
        if pipe and self._has_room(pipe):
            return [(pipe, frames[1:])]
        if not self.options.get(zmq.ROUTER_MANDATORY):
            return []
        if pipe and not pipe.ended:
            return None
        raise OSError(errno.EHOSTUNREACH, "")

    def take(self) -> Frames | None:
        pipe = self._next_readable()
        return None if pipe is None else [pipe.identity or b"", *self._served(pipe).inbound.popleft()]

    def events(self) -> int:
        named = (pipe for pipe in self.pipes if pipe.identity is not None)
        writable = not self.options.get(zmq.ROUTER_MANDATORY) or any(map(self._has_room, named))
        return (zmq.POLLIN if self._next_readable() else 0) | (zmq.POLLOUT if writable else 0)

    def _pipe_to(self, identity: bytes) -> Pipe | None:
        known = (pipe for pipe in self.pipes if not pipe.ended or pipe.inbound)
        return next((pipe for pipe in known if pipe.identity == identity), None)

    def _new_identity(self) -> bytes:
        self._named += 1
        return self._named.to_bytes(5, "big")


class Pub(Socket):
    """A PUB socket sends each message to the peers that have subscribed to it."""

    peers = ("SUB", "XSUB")
    receives: ClassVar[bool] = False

    def greet(self, pipe: Pipe, peer: Socket) -> bool:
        for topic in peer.topics:
            self.hear(pipe, topic, True)
        return True

    def hear(self, pipe: Pipe, topic: bytes, wanted: bool) -> None:
        if wanted or topic in pipe.topics:
            (pipe.topics.append if wanted else pipe.topics.remove)(topic)

    def route(self, frames: Frames) -> list[tuple[Pipe, Frames]]:
        return [(pipe, frames) for pipe in self.pipes if self._has_room(pipe) and _matches(frames, pipe.topics)]

    def events(self) -> int:
        return zmq.POLLOUT


class Sub(Socket):
    """A SUB socket receives the messages that start with one of its subscriptions."""

    peers = ("PUB", "XPUB")
    sends = False

    def subscribe(self, topic: bytes, wanted: bool) -> None:
        if wanted or topic in self.topics:
            (self.topics.append if wanted else self.topics.remove)(topic)
            for peer in (pipe.peer for pipe in self.pipes if pipe.peer):
                publisher = peer.endpoint.socket
                assert isinstance(publisher, Pub)
                publisher.hear(peer, topic, wanted)

    def _accepts(self, pipe: Pipe, frames: Frames) -> bool:
        return _matches(frames, self.topics)


class XPub(Pub):
    """An XPUB socket is a PUB socket that can read the subscriptions."""

    receives = True

    def hear(self, pipe: Pipe, topic: bytes, wanted: bool) -> None:
        known = any(topic in other.topics for other in self.pipes)
        super().hear(pipe, topic, wanted)
        if known != any(topic in other.topics for other in self.pipes) or (
            wanted and self.options.get(zmq.XPUB_VERBOSE)
        ):
            pipe.inbound.append([bytes([wanted]) + topic])
            self.process.retry()

    def events(self) -> int:
        return zmq.POLLOUT | (zmq.POLLIN if self._next_readable() else 0)


class XSub(Sub):
    """An XSUB socket subscribes by sending. Its other messages go to every publisher."""

    def route(self, frames: Frames) -> list[tuple[Pipe, Frames]]:
        if frames[0][:1] not in (b"\0", b"\1"):
            return [(pipe, frames) for pipe in self.pipes if self._has_room(pipe)]
        self.subscribe(frames[0][1:], bool(frames[0][0]))
        return []

    def events(self) -> int:
        return zmq.POLLOUT | super().events()

    def _accepts(self, pipe: Pipe, frames: Frames) -> bool:
        return True


def _matches(frames: Frames, topics: list[bytes]) -> bool:
    return frames[0].startswith(tuple(topics))


TYPES: dict[int, type[Socket]] = {
    getattr(zmq, kind.__name__.upper()): kind for kind in (*Socket.__subclasses__(), XPub, XSub)
}
