"""This is the virtual Mooncake transfer engine, with its transports for Ascend and for TCP.

docs/simulation.md gives the source of each rule.
"""

import itertools
import math
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from ascendsim.events import MoveEnded, MoveStarted, Noted, RegisteredPastLimit, to_ns
from ascendsim.interfaces import Fault, KVTransfer, Transfer
from ascendsim.protocol.messages import PHANTOM_BASE, Launched, Span, Transport
from ascendsim.sim.faults import Faults
from ascendsim.sim.kv.links import Link
from ascendsim.sim.kv.remote_memory import Memory, Regions
from ascendsim.sim.world import SimProcess, World

FAILED, NOT_REGISTERED, OVERLAPS = -1, -3, -7
_FIRST_PORT = 15000
_REFUSAL_NS = 5_000_000
_ATTEMPTS = 2
_HCCS_ALIGNMENT = 2 << 20
_TCP = Transport()


@dataclass(eq=False)
class Engine:
    """This is the coordinator's record of one transfer engine: its process, its registered memory and its peers."""

    process: SimProcess
    name: str
    transport: Transport
    regions: Regions = field(default_factory=Regions)
    peers: set[str] = field(default_factory=set)  # It has a link to these.

    def is_over_hccs(self, other: SimProcess) -> bool:
        reach = self.transport.hccs
        return reach == "cluster" or (reach == "host" and other.host == self.process.host)

    def refusal(self, spans: Sequence[Span], other: SimProcess | None) -> str | None:
        """Return why Ascend's transport does not move this memory to or from the other process, if it does not."""
        if not self.transport.checks_registration:
            return None
        over_hccs = other is not None and self.is_over_hccs(other)
        for start in {self.regions.start_of(*span) for span in spans if span[1]}:
            if start is None:
                return f"{self.process.instance} has not registered all of that memory"
            if over_hccs and start >= PHANTOM_BASE and start % _HCCS_ALIGNMENT:
                return (
                    f"{self.process.instance} has registered device memory that is not aligned to 2 MiB, as HCCS needs"
                )
        return None


@dataclass
class _Segment:
    """This is one contiguous piece of a transfer. `copy` adds its data to the writes that will land."""

    source: int
    destination: int
    size_bytes: int
    writes: list[tuple[int, bytes]]
    data: bytes | None = None  # None if it cannot be reached

    def copy(self) -> bool:
        if self.data:
            self.writes.append((self.destination, self.data))
        return self.data is not None


class TransferEngines:
    """This class holds all transfer engines of a run, and moves data between their processes."""

    def __init__(self, world: World, memory: Memory, faults: Faults, fabric: KVTransfer) -> None:
        self._world, self._memory, self._faults, self._fabric = world, memory, faults, fabric
        self.engines: dict[int, Engine] = {}
        self._links: dict[SimProcess, Link] = {}
        self._ports = itertools.count(_FIRST_PORT)

    def open(self, process: SimProcess, hostname: str, transport: Transport = _TCP) -> int:
        port = next(self._ports)
        # Peers know it by the port that it draws. The name may carry another, and for HCCL a device: host:0:npu_3
        host = re.sub(r"^([^:]+|\[.+\]):\d+(:npu_\d+)?$", r"\1", hostname)
        self.engines[port] = Engine(process, f"{host}:{port}", transport)
        return port

    def register(self, process: SimProcess, port: int, address: int, length: int) -> int:
        engine = self.engines[port]
        if length <= 0:
            return FAILED
        if len(engine.regions) == engine.transport.most_regions:
            self._world.emit(
                Noted, text=f"Mooncake refused {process.instance} more than {len(engine.regions)} regions."
            )
            return FAILED
        if not engine.regions.add(address, length):
            return OVERLAPS
        device_bytes, limit_bytes = engine.regions.bytes_from(PHANTOM_BASE), engine.transport.most_device_bytes
        if limit_bytes and device_bytes > limit_bytes:  # HIXL's own code does not refuse this.
            self._world.emit(
                RegisteredPastLimit, instance=process.instance, registered_bytes=device_bytes, limit_bytes=limit_bytes
            )
        return 0

    def unregister(self, process: SimProcess, port: int, address: int) -> int:
        engine = self.engines[port]
        return 0 if engine.regions.remove(address) or engine.transport.is_ascend else NOT_REGISTERED

    def disconnect(self, process: SimProcess, port: int) -> int:
        self.engines[port].peers.clear()
        return 0

    def announce(
        self, process: SimProcess, session: str, launch: Launched, spans: Sequence[Span], writes: bool
    ) -> None:
        if peer := self._named(session):
            self._memory.announce(peer.process, launch, spans, writes)

    def _named(self, session: str) -> Engine | None:
        return next((engine for engine in self.engines.values() if engine.name == session), None)

    def transfer(
        self,
        process: SimProcess,
        port: int,
        session: str,
        write: bool,
        local: Sequence[int],
        remote: Sequence[int],
        sizes: Sequence[int],
    ) -> Generator[Any, Any, int]:
        """Write to or read from the engine named `session`, and wait for the end. Return Mooncake's code."""
        if not len(local) == len(remote) == len(sizes):
            return FAILED
        if not sizes:
            return 0
        world = self._world
        own = self.engines[port]
        peer = self._named(session)
        world.emit(
            MoveStarted,
            instance=process.instance,
            kind="transfer",
            peer=peer.process.instance if peer else None,
            size_bytes=sum(sizes),
            pulls=not write,
        )
        faults = self._faults.draw("transfer", process.instance)
        code = FAILED
        timeout_ns = own.transport.timeout_ns + sum(sizes)  # Each byte gets another nanosecond.
        if peer is None or not self._memory.alive(peer.process):
            # A first handshake is refused at once. A link that exists is only known to be dead after a time-out.
            is_linked = own.transport.is_ascend and session in own.peers
            own.peers.discard(session)
            yield world.env.timeout(min(own.transport.attempt_ns, timeout_ns) if is_linked else _REFUSAL_NS)
        elif "transfer-error" in faults or self._is_refused(own, peer, local, remote, sizes):
            yield world.env.timeout(_REFUSAL_NS)
        else:
            own.peers.add(session)
            spans = list(zip(local, remote, sizes, strict=True))
            landing = world.env.process(self._move(own, peer, write, spans, faults))
            # After a time-out the data still lands, in memory that the caller may have put to another use.
            yield landing | world.env.timeout(timeout_ns)
            if landing.triggered:
                code = cast(int, landing.value)
        world.emit(MoveEnded, instance=process.instance, kind="transfer", ok=code == 0)
        world.notify_activity(process.instance)
        return code

    def _is_refused(
        self, own: Engine, peer: Engine, local: Sequence[int], remote: Sequence[int], sizes: Sequence[int]
    ) -> bool:
        for engine, other, addresses in ((own, peer, local), (peer, own, remote)):
            if why := engine.refusal(list(zip(addresses, sizes, strict=True)), other.process):
                self._world.emit(Noted, text=f"Mooncake refused a transfer, because {why}.")
                return True
        return False

    def _move(
        self, own: Engine, peer: Engine, write: bool, spans: list[tuple[int, int, int]], faults: dict[str, Fault]
    ) -> Generator[Any, Any, int]:
        """Wait for the link and for any delay or outage, and then copy the data. Return Mooncake's code."""
        if partial := faults.get("transfer-partial"):
            spans = spans[: int(partial.share * len(spans))]
        source, destination = (own.process, peer.process) if write else (peer.process, own.process)
        writes: list[tuple[int, bytes]] = []
        segments = [
            _Segment(local, remote, size, writes) if write else _Segment(remote, local, size, writes)
            for local, remote, size in spans
        ]
        transfer = Transfer(source.instance, destination.instance, segments)
        env = self._world.env
        given_up_ns = self._world.now_ns + _ATTEMPTS * own.transport.attempt_ns if own.transport.is_ascend else math.inf
        link = self._links.setdefault(source, Link(self._world))
        yield from link.carry(to_ns(self._fabric.seconds(transfer)))
        landing_ns = self._world.now_ns + sum(to_ns(fault.seconds) for fault in faults.values())
        while True:
            wait_ns = max(landing_ns - self._world.now_ns, self._faults.outage_ns(source.host, destination.host))
            if wait_ns <= 0:
                break
            if self._world.now_ns + wait_ns > given_up_ns:
                yield env.timeout(max(0, given_up_ns - self._world.now_ns))
                return FAILED
            yield env.timeout(wait_ns)
        contents = self._memory.read(source, [(segment.source, segment.size_bytes) for segment in segments])
        for segment, (_, remote, size), data in zip(segments, spans, contents, strict=True):
            if size == 0:
                segment.data = b""
            elif peer.regions.covers(remote, size):  # Every transport needs the remote side to be registered.
                segment.data = data
            else:
                segment.data = None
        code = self._fabric.complete(transfer)
        landed = self._memory.write(destination, writes, f"a transfer from {source.instance}")
        return code if landed and not partial else FAILED
