"""This is the virtual Mooncake transfer engine. Its codes are those of Mooncake 0.3.13.post1 over TCP."""

import itertools
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from ascendsim.events import SECOND, MoveEnded, MoveStarted, to_ns
from ascendsim.interfaces import Fault, KVTransfer, Transfer
from ascendsim.sim.faults import Faults
from ascendsim.sim.links import Link
from ascendsim.sim.remote_memory import Memory, Regions
from ascendsim.sim.world import SimProcess, World

FAILED, NOT_REGISTERED, OVERLAPS = -1, -3, -7
_FIRST_PORT = 15000
_DEAD_PEER_NS = 5_000_000
_TIMEOUT_NS = 30 * SECOND


@dataclass(eq=False)
class _Engine:
    process: SimProcess
    name: str
    regions: Regions = field(default_factory=Regions)


@dataclass
class _Segment:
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
    def __init__(self, world: World, memory: Memory, faults: Faults, fabric: KVTransfer) -> None:
        self._world, self._memory, self._faults, self._fabric = world, memory, faults, fabric
        self._engines: dict[int, _Engine] = {}
        self._links: dict[SimProcess, Link] = {}
        self._ports = itertools.count(_FIRST_PORT)

    def open(self, process: SimProcess, hostname: str) -> int:
        port = next(self._ports)
        # Peers know it by the port that it draws. The name may carry another, and for HCCL a device: host:0:npu_3
        host = re.sub(r"^([^:]+|\[.+\]):\d+(:npu_\d+)?$", r"\1", hostname)
        self._engines[port] = _Engine(process, f"{host}:{port}")
        return port

    def register(self, process: SimProcess, port: int, address: int, length: int) -> int:
        if length <= 0:
            return FAILED
        return 0 if self._engines[port].regions.add(address, length) else OVERLAPS

    def unregister(self, process: SimProcess, port: int, address: int) -> int:
        return 0 if self._engines[port].regions.remove(address) else NOT_REGISTERED

    def transfer(
        self,
        process: SimProcess,
        session: str,
        write: bool,
        local: Sequence[int],
        remote: Sequence[int],
        sizes: Sequence[int],
    ) -> Generator[Any, Any, int]:
        if not len(local) == len(remote) == len(sizes):
            return FAILED
        if not sizes:
            return 0
        world = self._world
        peer = next((engine for engine in self._engines.values() if engine.name == session), None)
        world.emit(MoveStarted, process.instance, "transfer", peer and peer.process.instance, sum(sizes))
        faults = self._faults.draw("transfer", process.instance)
        code = FAILED
        if peer is None or not self._memory.alive(peer.process) or "transfer-error" in faults:
            yield world.env.timeout(_DEAD_PEER_NS)
        else:
            spans = list(zip(local, remote, sizes, strict=True))
            landing = world.env.process(self._move(process, peer, write, spans, faults))
            # After a time-out the data still lands, in memory that the caller may have put to another use.
            yield landing | world.env.timeout(_TIMEOUT_NS)
            if landing.triggered:
                code = cast(int, landing.value)
        world.emit(MoveEnded, process.instance, "transfer", code == 0)
        world.notify_activity(process.instance)
        return code

    def _move(
        self,
        process: SimProcess,
        peer: _Engine,
        write: bool,
        spans: list[tuple[int, int, int]],
        faults: dict[str, Fault],
    ) -> Generator[Any, Any, int]:
        if partial := faults.get("transfer-partial"):
            spans = spans[: int(partial.share * len(spans))]
        source, destination = (process, peer.process) if write else (peer.process, process)
        writes: list[tuple[int, bytes]] = []
        segments = [
            _Segment(local, remote, size, writes) if write else _Segment(remote, local, size, writes)
            for local, remote, size in spans
        ]
        transfer = Transfer(source.instance, destination.instance, segments)
        yield from self._links.setdefault(source, Link(self._world)).carry(to_ns(self._fabric.seconds(transfer)))
        yield self._world.env.timeout(sum(to_ns(fault.seconds) for fault in faults.values()))
        yield self._world.env.timeout(self._faults.outage_ns(source.host, destination.host))
        contents = self._memory.read(source, [(segment.source, segment.size_bytes) for segment in segments])
        for segment, (_, remote, size), data in zip(segments, spans, contents, strict=True):
            # Only the remote side has to be registered.
            segment.data = b"" if size == 0 else data if peer.regions.covers(remote, size) else None
        code = self._fabric.complete(transfer)
        landed = self._memory.write(destination, writes, f"a transfer from {source.instance}")
        return code if landed and not partial else FAILED
