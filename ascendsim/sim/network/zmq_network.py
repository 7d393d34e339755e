"""The virtual ZeroMQ keeps binds, connections and messages in flight. Its public methods are the guests' requests."""

import errno
import itertools
import struct
from collections.abc import Callable
from typing import Any, Literal

import zmq

from ascendsim.events import EndpointLinked, EndpointOpened, MessageCarried, to_ns
from ascendsim.interfaces import Message, Transport
from ascendsim.protocol.messages import Errno
from ascendsim.protocol.services import NOT_YET, Wait
from ascendsim.sim.faults import Faults
from ascendsim.sim.network.addresses import Addresses, Listener
from ascendsim.sim.network.zmq_patterns import TYPES, Endpoint, Frames, Pair, Pipe, Socket, Sub
from ascendsim.sim.world import SimProcess, World

_CONNECT_NS = 200_000
_LOCAL_NS = 20_000
_JITTER_NS = 50_000


class Network:
    """This class holds every ZeroMQ socket of a run, and carries the messages between them."""

    def __init__(self, world: World, addresses: Addresses, transport: Transport, faults: Faults) -> None:
        self._world, self._addresses, self._transport, self._faults = world, addresses, transport, faults
        self._sockets: dict[tuple[SimProcess, int], Socket] = {}
        self._ports: dict[tuple[SimProcess, str], Listener] = {}
        self._dialling: list[Pipe] = []
        self._numbers = itertools.count()

    def open(self, process: SimProcess, handle: int, context: int, kind: int) -> None:
        self._sockets[process, handle] = TYPES[kind](process, context)

    def set_option(self, process: SimProcess, handle: int, option: int, value: Any) -> Errno | None:
        socket = self._sockets[process, handle]
        if option not in (zmq.SUBSCRIBE, zmq.UNSUBSCRIBE):
            socket.options[option] = value
        elif isinstance(socket, Sub):
            socket.subscribe(value, option == zmq.SUBSCRIBE)
        else:
            return Errno(errno.EINVAL)
        return None

    def bind(self, process: SimProcess, handle: int, text: str, where: str | None, audited: bool) -> str | Errno:
        return self._bind(self._sockets[process, handle], text, where, audited)

    def _bind(self, socket: Socket, text: str, where: str | None, audited: bool) -> str | Errno:
        process = socket.process
        try:
            endpoint = Endpoint(socket, self._addresses.parse(process, socket.context, text, bind=True), None)
            endpoint.listener = Listener(endpoint.address, process, endpoint)
            self._addresses.listen(endpoint.listener, where, report=audited)
        except OSError as error:
            return _errno(error)
        self._register(endpoint, "bind", where, audited)
        for pipe in list(self._dialling):
            if pipe.endpoint.address.key == endpoint.address.key:
                self._dial(pipe, retry=True)
        return endpoint.address.text

    def connect(self, process: SimProcess, handle: int, text: str, where: str | None, audited: bool) -> str | Errno:
        socket = self._sockets[process, handle]
        try:
            endpoint = Endpoint(socket, self._addresses.parse(process, socket.context, text, bind=False), None)
        except OSError as error:
            return _errno(error)
        repeated = any(other.address == endpoint.address and not other.listener for other in socket.endpoints)
        if repeated and endpoint.address.scheme != "inproc" and socket.type in ("DEALER", "SUB", "PUB", "REQ"):
            return text  # ZeroMQ ignores it for these types
        listener = self._addresses.find(endpoint.address) if endpoint.address.scheme == "inproc" else None
        is_plumbing = listener is not None and listener.acceptor.number is None  # A monitor's socket is such a one.
        self._register(endpoint, "connect", where, audited and not is_plumbing)
        socket.pipes.append(Pipe(endpoint))
        self._dialling.append(socket.pipes[-1])
        self._dial(socket.pipes[-1], retry=False)
        return text

    def detach(self, process: SimProcess, handle: int, text: str) -> Errno | None:
        """Unbind or disconnect a socket from an address."""
        socket = self._sockets[process, handle]
        endpoints = [endpoint for endpoint in socket.endpoints if endpoint.address.text == text]
        for endpoint in endpoints:
            self._end(endpoint, 0)
        return None if endpoints else Errno(errno.ENOENT)

    def monitor(self, process: SimProcess, handle: int, text: str | None, events: int) -> Errno | None:
        """Tell of the socket's events at an inproc address. Without an address, stop that."""
        socket = self._sockets[process, handle]
        self._stop_monitor(socket)
        if text is None:
            return None
        if not text.startswith("inproc://"):
            return Errno(errno.EPROTONOSUPPORT)
        pair = Pair(process, socket.context)
        if isinstance(error := self._bind(pair, text, None, audited=False), Errno):
            return error
        socket.monitor = pair, events
        return None

    def _stop_monitor(self, socket: Socket) -> None:
        if socket.monitor:
            self._announce(socket, zmq.EVENT_MONITOR_STOPPED, "")
            self._end(socket.monitor[0].endpoints[0], 0)
            socket.monitor = None

    def _announce(self, socket: Socket, event: int, address: str) -> None:
        if socket.monitor and socket.monitor[1] & event:
            for pipe, frames in socket.monitor[0].route([struct.pack("=hi", event, 0), address.encode()]) or ():
                pipe.unsent.append(frames)
                self._flush(pipe)

    def send(
        self, process: SimProcess, handle: int, frames: Frames, timeout_ns: int | None, purpose: str = ""
    ) -> Wait[Any]:
        def send(socket: Socket) -> Any:
            socket.purpose = purpose
            routes = socket.route(frames)
            for pipe, routed in routes or ():
                self._count(pipe.endpoint)
                pipe.unsent.append(routed)
                self._flush(pipe)
            return NOT_YET if routes is None else None

        return self._blocking(process, handle, send, timeout_ns)

    def receive(self, process: SimProcess, handle: int, timeout_ns: int | None) -> Wait[Any]:
        return self._blocking(process, handle, lambda socket: socket.take() or NOT_YET, timeout_ns)

    def ready(self, process: SimProcess, handle: int, wanted: int) -> int | Errno:
        socket = self._sockets.get((process, handle))
        if socket is None or socket.terminated:
            return Errno(zmq.ETERM if socket else errno.ENOTSOCK)
        return socket.events() & wanted

    def close(self, process: SimProcess, handle: int) -> None:
        socket = self._sockets.pop((process, handle))
        for endpoint in list(socket.endpoints):
            self._end(endpoint, socket.options[zmq.LINGER])
        self._stop_monitor(socket)
        process.retry()

    def terminate(self, process: SimProcess, context: int) -> Wait[Any]:
        """Wait until the context's sockets are closed and have sent their messages, as the real ZeroMQ does."""

        def finished() -> Any:
            lingering = (pipe.endpoint.socket for pipe in self._dialling)
            busy = any(s.process is process and s.context == context for s in (*self._sockets.values(), *lingering))
            return NOT_YET if busy else None

        for socket in self._sockets.values():
            if socket.process is process and socket.context == context:
                socket.terminated = True
        process.retry()
        return Wait(finished)

    def claim_port(self, process: SimProcess, text: str, kind: str | None, where: str | None) -> str | Errno:
        """Open a plain TCP listener.

        It is reported only if it has a `kind`, since the others only probe for a free port.
        """
        try:
            listener = Listener(self._addresses.parse(process, 0, text, bind=True), process, None)
            self._addresses.listen(listener, where, report=kind is not None)
        except OSError as error:
            return _errno(error)
        text = listener.address.text
        self._ports[process, text] = listener
        if kind:
            self._world.emit(
                EndpointOpened,
                endpoint=next(self._numbers),
                instance=process.instance,
                process=process.name,
                type=kind,
                mode="bind",
                address=text,
                where=where,
            )
        return text

    def release_port(self, process: SimProcess, text: str) -> None:
        self._addresses.release(self._ports.pop((process, text)))

    def forget(self, process: SimProcess) -> None:
        """Close all that a dead process had open. Its unsent messages are lost."""
        for owner, handle in [key for key in self._sockets if key[0] is process]:
            self.close(owner, handle)
        for owner, text in [key for key in self._ports if key[0] is process]:
            self.release_port(owner, text)
        self._dialling = [pipe for pipe in self._dialling if pipe.endpoint.socket.process is not process]

    def _blocking(
        self, process: SimProcess, handle: int, action: Callable[[Socket], Any], timeout_ns: int | None
    ) -> Wait[Any]:
        """Return a wait that tries the action on the socket, until it has a result or the time is up."""

        def attempt() -> Any:
            socket = self._sockets.get((process, handle))
            if socket is None or socket.terminated:
                return Errno(zmq.ETERM if socket else errno.ENOTSOCK)
            try:
                return action(socket)
            except OSError as error:
                return _errno(error)

        return Wait(attempt, timeout_ns, Errno(errno.EAGAIN))

    def _register(self, endpoint: Endpoint, mode: Literal["bind", "connect"], where: str | None, audited: bool) -> None:
        socket, process = endpoint.socket, endpoint.socket.process
        socket.endpoints.append(endpoint)
        if audited:
            endpoint.number = next(self._numbers)
            self._world.emit(
                EndpointOpened,
                endpoint=endpoint.number,
                instance=process.instance,
                process=process.name,
                type=socket.type,
                mode=mode,
                address=endpoint.address.text,
                where=where,
            )

    def _acceptor(self, pipe: Pipe) -> Endpoint | None:
        """Return the endpoint that listens at the pipe's address, if its type of socket fits."""
        listener = self._addresses.find(pipe.endpoint.address)
        acceptor: Endpoint | None = listener.acceptor if listener else None
        return acceptor if acceptor and acceptor.socket.type in pipe.endpoint.socket.peers else None

    def _dial(self, pipe: Pipe, *, retry: bool) -> None:
        """Start to connect the pipe, if somebody listens at its address."""
        endpoint = pipe.endpoint
        if not self._acceptor(pipe):
            return
        if endpoint.number is not None:
            self._world.emit(EndpointLinked, endpoint=endpoint.number)
        if endpoint.address.scheme == "inproc":
            self._link(pipe)
        else:
            interval_ns = endpoint.socket.options[zmq.RECONNECT_IVL] * 10**6
            if not retry or interval_ns >= 0:
                self._world.after(interval_ns if retry else _CONNECT_NS, lambda: self._link(pipe))

    def _link(self, pipe: Pipe) -> None:
        """Finish a connection: give the listener its end of the pipe, and send the messages that have waited."""
        acceptor = self._acceptor(pipe)
        if pipe not in self._dialling or not acceptor:
            return
        self._dialling.remove(pipe)
        dialler, accepted = pipe.endpoint.socket, Pipe(acceptor, peer=pipe)
        pipe.peer = accepted
        acceptor.socket.pipes.append(accepted)
        for end, other in ((accepted, dialler), (pipe, acceptor.socket)):
            if not end.endpoint.socket.greet(end, other):
                end.endpoint.socket.pipes.remove(end)
        self._flush(pipe)
        if not pipe.endpoint.open:  # it only lingered to send what it had
            self._hang_up(pipe)
        acceptor.socket.process.retry()
        dialler.process.retry()

    def _end(self, endpoint: Endpoint, linger_ms: int) -> None:
        """Close an endpoint. A pipe that still has unsent messages may go on dialling for `linger_ms`."""
        socket = endpoint.socket
        endpoint.open = False
        socket.endpoints.remove(endpoint)
        if endpoint.listener:
            self._addresses.release(endpoint.listener)
        for pipe in [pipe for pipe in socket.pipes if pipe.endpoint is endpoint]:
            socket.pipes.remove(pipe)
            if pipe.peer or not pipe.unsent or linger_ms == 0:
                self._hang_up(pipe)
            elif linger_ms > 0:
                self._world.after(linger_ms * 10**6, lambda pipe=pipe: self._hang_up(pipe))  # type: ignore[misc]

    def _hang_up(self, pipe: Pipe) -> None:
        if pipe in self._dialling:
            self._dialling.remove(pipe)
            pipe.endpoint.socket.process.retry()
        peer, pipe.peer = pipe.peer, None
        if peer:
            peer.peer = None
            if peer.endpoint.address.scheme != "inproc":
                self._announce(peer.endpoint.socket, zmq.EVENT_DISCONNECTED, peer.endpoint.address.text)
            if peer.endpoint.listener or peer.endpoint.address.scheme == "inproc":
                peer.ended = True
            else:
                self._dialling.append(peer)
                self._dial(peer, retry=True)

    def _reset(self, pipe: Pipe) -> None:
        """Break a connection. The side that connected then connects again."""
        assert pipe.peer
        pipe.resets += 1
        pipe.peer.resets += 1
        accepted = pipe if pipe.endpoint.listener else pipe.peer
        self._hang_up(accepted)
        accepted.ended = True

    def _flush(self, pipe: Pipe) -> None:
        while pipe.peer and pipe.unsent:
            self._carry(pipe.endpoint, pipe.peer, pipe.unsent.popleft())

    def _carry(self, source: Endpoint, pipe: Pipe, frames: Frames) -> None:
        """Deliver a message to the receiver's pipe after its delay, unless it is lost on the way."""
        world, receiver = self._world, pipe.endpoint.socket.process
        delay_ns, resets = _LOCAL_NS, pipe.resets
        if source.number is not None and source.address.scheme != "inproc":
            if source.address.scheme == "tcp" and self._faults.draw("message", source.socket.process.instance):
                self._reset(pipe)
                return
            message = Message(source.socket.process.instance, receiver.instance, source.address.text, tuple(frames))
            seconds = self._transport.carry(message)
            if seconds is None:
                return
            delay_ns = to_ns(seconds) + world.rng.randrange(_JITTER_NS)
        delay_ns += self._faults.outage_ns(source.socket.process.host, receiver.host)
        purpose = source.socket.purpose

        def arrive() -> None:
            pipe.in_flight -= 1
            if pipe.resets != resets:
                return
            if pipe.endpoint.address.scheme != "inproc" and pipe.endpoint.socket.is_violation(frames):
                self._hang_up(pipe)
                pipe.ended = True
                receiver.retry()
            elif pipe.endpoint.open:
                pipe.inbound.append(list(frames))
                if self._count(pipe.endpoint, source.socket.process.instance, purpose):
                    world.notify_activity(receiver.instance)
                receiver.retry()

        pipe.in_flight += 1
        pipe.last_arrival_ns = max(pipe.last_arrival_ns, world.now_ns + max(delay_ns, 0))
        world.after(pipe.last_arrival_ns - world.now_ns, arrive)

    def _count(self, endpoint: Endpoint, sender: str | None = None, purpose: str = "") -> bool:
        """Report a message, if its endpoint is in the event log. Return whether it was reported."""
        if endpoint.number is not None:
            self._world.emit(MessageCarried, endpoint=endpoint.number, sender=sender, purpose=purpose)
        return endpoint.number is not None


def _errno(error: OSError) -> Errno:
    return Errno(error.errno or errno.EINVAL)
