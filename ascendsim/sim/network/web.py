"""This module carries HTTP between the client, a real proxy, the real API servers and connectors' servers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from ascendsim.protocol.messages import HttpRequest
from ascendsim.protocol.services import ConnectionKey
from ascendsim.sim.faults import Faults
from ascendsim.sim.network.addresses import Addresses
from ascendsim.sim.world import SimProcess, World

_LATENCY_NS = 100_000

Reader = Callable[..., None]  # It gets each message of an answer.


class Watcher(Protocol):
    """A watcher sees each HTTP request before its server does. It may change the request, and read the answer."""

    def __call__(self, server: SimProcess, request: HttpRequest) -> tuple[HttpRequest, Reader | None]:
        """Return the request that the server gets, and who reads along with the answer."""


@dataclass
class _Connection:
    """A connection joins a client's process to a server's, for one HTTP request and its answer."""

    client: SimProcess
    server: SimProcess
    reader: Reader | None
    free_ns: int = 0  # No later message may arrive before this time.


def _other_end(key: ConnectionKey) -> ConnectionKey:
    """Return the key of a connection's other end. A server's is negative, because one process may have both ends."""
    return key[0], ~key[1]


class Web:
    """This class carries HTTP messages between simulated processes, in order and with a delay."""

    def __init__(
        self, world: World, addresses: Addresses, faults: Faults, deliver: Callable[..., None], watch: Watcher
    ) -> None:
        self._world = world
        self._addresses = addresses
        self._faults = faults
        self._deliver = deliver
        self._watch = watch
        self._listening: set[tuple[SimProcess, int]] = set()
        self._connections: dict[ConnectionKey, _Connection] = {}

    def listen(self, process: SimProcess, port: int) -> None:
        self._listening.add((process, port))

    def stop_listening(self, process: SimProcess, port: int) -> None:
        self._listening.discard((process, port))

    def is_in_cluster(self, process: SimProcess, host: str) -> bool:
        _, owner, _ = self._addresses.parse(process, 0, f"tcp://{host}:1", bind=False).key
        return owner is not None

    def has_listener(self, process: SimProcess, host: str, port: int) -> bool:
        listener = self._addresses.find(self._addresses.parse(process, 0, f"tcp://{host}:{port}", bind=False))
        return listener is not None and (listener.acceptor is not None or (listener.process, port) in self._listening)

    def open(self, process: SimProcess, key: ConnectionKey, request: HttpRequest) -> None:
        address = self._addresses.parse(process, 0, f"tcp://{request.host}:{request.port}", bind=False)
        listener = self._addresses.find(address)
        if listener is None or (listener.process, request.port) not in self._listening:
            self._carry(_Connection(process, process, None), process, key, "refused")
            return
        request, reader = self._watch(listener.process, request)
        connection = self._connections[key] = _Connection(process, listener.process, reader)
        self._carry(connection, connection.server, _other_end(key), "request", request)

    def send(self, process: SimProcess, key: ConnectionKey, kind: str, *fields: Any) -> None:
        clients_key = max(key, _other_end(key))
        if (connection := self._connections.get(clients_key)) is None:
            return
        if kind == "reset" or (kind == "body" and not fields[1]):
            del self._connections[clients_key]
        if key != clients_key and connection.reader:
            connection.reader(kind, *fields)
        receiver = connection.server if key == clients_key else connection.client
        self._carry(connection, receiver, _other_end(key), kind, *fields)

    def hang_up(self, key: ConnectionKey) -> None:
        if key in self._connections:
            self.send(self._connections[key].client, key, "reset")

    def forget(self, process: SimProcess) -> None:
        for key, connection in list(self._connections.items()):
            if process is connection.client:
                self.send(process, key, "reset")
            elif process is connection.server:
                self.send(process, _other_end(key), "reset")

    def _carry(self, connection: _Connection, receiver: SimProcess, *message: Any) -> None:
        delay_ns = _LATENCY_NS + self._faults.outage_ns(connection.client.host, connection.server.host)
        connection.free_ns = max(connection.free_ns, self._world.now_ns + delay_ns)
        self._world.after(connection.free_ns - self._world.now_ns, lambda: self._deliver(receiver, *message))
