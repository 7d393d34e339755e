"""A pool holds KV objects, and has a capacity, leases and eviction."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ascendsim.events import SECOND, MoveEnded, MoveKind, MoveStarted, Noted, PoolEvicted, PoolReachedOverHCCS, to_ns
from ascendsim.interfaces import KVStore
from ascendsim.protocol.messages import Span
from ascendsim.scenario.schema import MooncakeMaster
from ascendsim.sim.faults import Faults
from ascendsim.sim.kv.mooncake_engine import Engine
from ascendsim.sim.kv.remote_memory import Memory
from ascendsim.sim.world import SimProcess, World

NO_SPACE = -200
_EVICTION_PERIOD_NS = 10_000_000
_MASTER_RPC_NS = 200_000  # these two are estimates
_BYTES_PER_NS = 20


@dataclass(frozen=True)
class PoolRules:
    """These settings of a pool's master say when leases and clients expire, and when and how much it evicts."""

    lease_ns: int = 10 * SECOND
    client_ttl_ns: int = 10 * SECOND
    high_watermark: float = 0.90
    eviction_ratio: float = 0.05

    @classmethod
    def of(cls, version: tuple[int, ...], flags: MooncakeMaster) -> "PoolRules":
        """Return the rules of a master of this version that was started with these flags."""
        usual = cls() if version >= (0, 3, 12) else cls(lease_ns=5 * SECOND, high_watermark=0.95)
        given = flags.model_dump(exclude_none=True)
        return cls(
            lease_ns=given.get("default_kv_lease_ttl", usual.lease_ns // 10**6) * 10**6,
            client_ttl_ns=given.get("client_ttl", usual.client_ttl_ns // SECOND) * SECOND,
            high_watermark=given.get("eviction_high_watermark_ratio", usual.high_watermark),
            eviction_ratio=given.get("eviction_ratio", usual.eviction_ratio),
        )


@dataclass(frozen=True)
class Client:
    """A client is a process that uses a pool, with the engine that moves its data. MemCache needs no engine."""

    process: SimProcess
    engine: Engine | None = None


@dataclass(eq=False)
class Segment:
    """A segment is the memory that one client lends to the pool. The segment of a standalone service has no process."""

    process: SimProcess | None
    free_bytes: int


@dataclass(eq=False)
class Object:
    """An object is the pool's record of one key: where its value lies, who wrote it, and until when it is leased."""

    key: str
    segment: Segment
    size_bytes: int
    content: bytearray  # while it is being written
    writer: SimProcess
    started_ns: int
    leased_until_ns: int = 0


@dataclass(eq=False)
class Pool:
    """A pool stores KV objects in the segments that its clients lend it, and evicts old ones when it gets full."""

    name: str
    values: KVStore
    world: World
    memory: Memory
    faults: Faults
    rules: PoolRules
    segments: list[Segment] = field(default_factory=list)
    objects: dict[str, Object] = field(default_factory=dict)  # least recently used first
    writing: dict[str, Object] = field(default_factory=dict)
    _evicting: bool = False
    _over_hccs: set[str] = field(default_factory=set)  # These instances have been reported.

    def reserve(
        self, process: SimProcess, key: str, size_bytes: int, prefers_own_segment: bool = False
    ) -> Object | None:
        """Reserve room for an object. Return None if there is none, because a write does not wait for eviction."""
        if self.faults.pools_are_full:
            return None
        own = [each for each in self.segments if each.process is process and each.free_bytes >= size_bytes]
        candidates = own if prefers_own_segment and own else self.segments
        segment = max(candidates, key=lambda segment: segment.free_bytes, default=None)
        if segment is None or segment.free_bytes < size_bytes:
            self._evict_soon()
            return None
        segment.free_bytes -= size_bytes
        content = bytearray(size_bytes // self.memory.granule_bytes)
        self.writing[key] = Object(key, segment, size_bytes, content, process, self.world.now_ns)
        return self.writing[key]

    def commit(self, key: str) -> None:
        """End the writing of an object, so that readers can find it."""
        stored = self.objects[key] = self.writing.pop(key)
        self.values[key], stored.content = bytes(stored.content), bytearray()
        if self._fullness() > self.rules.high_watermark:
            self._evict_soon()

    def revoke(self, key: str) -> None:
        """Give up an object that is being written, and free its room."""
        draft = self.writing.pop(key)
        draft.segment.free_bytes += draft.size_bytes

    def find(self, key: str, lease_ns: int | None = None) -> Object | None:
        """Return the key's object, if the pool has it. It gets a lease, and becomes the most recently used."""
        lease_ns = self.rules.lease_ns if lease_ns is None else lease_ns
        if key not in self.objects or key not in self.values:
            return None
        stored = self.objects[key] = self.objects.pop(key)
        stored.leased_until_ns = max(stored.leased_until_ns, self.world.now_ns + lease_ns)
        return stored

    def write(self, client: Client, pieces: Sequence[tuple[Object, int, Span]]) -> Generator[Any, Any, list[bool]]:
        """Copy each span of the process's memory into its object, at an offset."""
        process = client.process
        faults = self.faults.draw("pool-write", process.instance) if pieces else {}
        if delay := faults.get("store-write-delay"):
            yield self.world.env.timeout(to_ns(delay.seconds))
        if "store-write-error" in faults or self._is_refused(client, [span for _, _, span in pieces]):
            return [False] * len(pieces)
        results, granule = [], self.memory.granule_bytes
        contents = self.memory.read(process, [span for _, _, span in pieces])
        for (stored, offset, _), data in zip(pieces, contents, strict=True):
            results.append(data is not None and self.reachable(stored) and self._has_link(client, stored))
            if data and self.objects.get(stored.key) is stored:
                old = self.values[stored.key]
                self.values[stored.key] = old[: offset // granule] + data + old[offset // granule + len(data) :]
            elif data:
                stored.content[offset // granule : offset // granule + len(data)] = data
        yield from self.stall(client, [stored for stored, _, _ in pieces])
        return results

    def read(self, client: Client, stored: Object, pieces: Sequence[tuple[int, Span]]) -> bool:
        """Copy from each offset in the object into a span of the process's memory."""
        if self._is_refused(client, [span for _, span in pieces]) or not self._has_link(client, stored):
            return False
        whole = self.objects.get(stored.key) is stored and stored.key in self.values
        value = self.values[stored.key] if whole else bytes(stored.content)
        granule = self.memory.granule_bytes
        cut = [
            (address, value[offset // granule : (offset + size) // granule])
            for offset, (address, size) in pieces
            if size
        ]
        return bool(value) and self.reachable(stored) and self.memory.write(client.process, cut, "a read from the pool")

    def _is_refused(self, client: Client, spans: Sequence[Span]) -> bool:
        # The rule that HCCS needs aligned memory is for transfers between two devices.
        if why := client.engine and client.engine.refusal(spans, None):
            self.world.emit(Noted, text=f"Mooncake refused a transfer with the pool, because {why}.")
        return bool(why)

    def _has_link(self, client: Client, stored: Object) -> bool:
        """Return whether the client reaches the host memory of an object. It copies its own without any link."""
        engine, owner = client.engine, stored.segment.process
        if engine is None or owner is None or owner is client.process:
            return True
        if engine.transport.hccs_reaches_host or not engine.is_over_hccs(owner):
            return True
        refused = engine.transport.hccs == "host"  # This is an A2. Upstream's own tests run such a pool on A3.
        if client.process.instance not in self._over_hccs:
            self._over_hccs.add(client.process.instance)
            self.world.emit(
                PoolReachedOverHCCS, instance=client.process.instance, owner=owner.instance, refused=refused
            )
        return not refused

    def stall(self, client: Client, objects: Sequence[Object | None]) -> Generator[Any, Any, None]:
        """Wait for as long as Ascend's transport takes to give up, if the owner of one of the objects is dead."""
        transport = client.engine.transport if client.engine else None
        if transport and transport.is_ascend and not all(self.reachable(each) for each in objects if each):
            yield self.world.env.timeout(transport.attempt_ns)

    def reachable(self, stored: Object) -> bool:
        return stored.segment.process is None or self.memory.alive(stored.segment.process)

    def begin(self, process: SimProcess, kind: MoveKind, size_bytes: int) -> Any:
        """Report that a call of the pool starts. Return the timeout that stands for its duration."""
        self.world.emit(MoveStarted, instance=process.instance, kind=kind, peer=None, size_bytes=size_bytes)
        return self.world.env.timeout(
            self.faults.outage_ns(process.host) + _MASTER_RPC_NS + size_bytes // _BYTES_PER_NS
        )

    def disturb_read(self, process: SimProcess, keys: Sequence[str]) -> Generator[Any, Any, bool]:
        """Apply the faults that are due for a read. Return False if the read must fail."""
        faults = self.faults.draw("pool-read", process.instance)
        if delay := faults.get("store-delay"):
            yield self.world.env.timeout(to_ns(delay.seconds))
        if "store-evict" in faults:  # the lookup leased the keys, so this takes a read that is held up for that long
            yield self.world.env.timeout(self.rules.lease_ns + 1)
            held = (self.objects.get(key) for key in dict.fromkeys(keys))
            self.lose([stored.key for stored in held if stored and stored.leased_until_ns < self.world.now_ns])
        return "store-error" not in faults

    def end(self, process: SimProcess, kind: MoveKind, codes: list[int]) -> list[int]:
        """Report that a call of the pool has ended with these codes, and return them."""
        is_full = {code for code in codes if code < 0} == {NO_SPACE} and bool(self.objects or self.writing)
        self.world.emit(MoveEnded, instance=process.instance, kind=kind, ok=min(codes, default=0) >= 0, is_full=is_full)
        self.world.notify_activity(process.instance)
        return codes

    def lose(self, keys: list[str]) -> None:
        """Drop these objects, and report them as evicted."""
        for key in keys:
            stored = self.objects.pop(key)
            stored.segment.free_bytes += stored.size_bytes
            if key in self.values:
                del self.values[key]
        if keys:
            self.world.emit(PoolEvicted, pool=self.name, keys=len(keys))

    def forget(self, process: SimProcess) -> None:
        """Drop a dead client's keys when its heartbeat is overdue.

        Until then the master does not know, and its keys still hit.
        """

        def expire() -> None:
            self.lose([key for key, stored in self.objects.items() if stored.segment.process is process])
            self.segments = [segment for segment in self.segments if segment.process is not process]

        self.world.after(self.rules.client_ttl_ns, expire)

    def _fullness(self) -> float:
        used = sum(stored.size_bytes for stored in self.objects.values())
        return used / max(1, used + sum(segment.free_bytes for segment in self.segments))

    def _evict_soon(self) -> None:
        def evict() -> None:
            self._evicting = False
            share = self.rules.eviction_ratio + max(0, self._fullness() - self.rules.high_watermark)
            unleased = [key for key, stored in self.objects.items() if stored.leased_until_ns <= self.world.now_ns]
            self.lose(unleased[: max(1, round(share * len(self.objects)))])

        if not self._evicting:
            self._evicting = True
            self.world.after(_EVICTION_PERIOD_NS, evict)


def size_of(spans: Sequence[Span]) -> int:
    return sum(length for _, length in spans)


def laid_out(spans: Sequence[Span]) -> list[tuple[int, Span]]:
    """Return each span with its offset, when the spans lie one after the other."""
    offset, pieces = 0, []
    for span in spans:
        pieces.append((offset, span))
        offset += span[1]
    return pieces
