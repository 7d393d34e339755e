"""A pool of KV objects, with its capacity, leases and eviction. The figures are those of Mooncake 0.3.13.post1."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ascendsim.events import SECOND, MoveEnded, MoveKind, MoveStarted, PoolEvicted, to_ns
from ascendsim.interfaces import KVStore
from ascendsim.protocol import Span
from ascendsim.sim.faults import Faults
from ascendsim.sim.moves import Memory
from ascendsim.sim.world import Party, World

LEASE_NS = _CLIENT_TTL_NS = 10 * SECOND
_HIGH_WATERMARK, _EVICTION_RATIO, _EVICTION_PERIOD_NS = 0.90, 0.05, 10_000_000
_MASTER_RPC_NS = 200_000  # these two are estimates
_BYTES_PER_NS = 20


@dataclass(eq=False)
class Segment:
    """The memory that one client lends to the pool. That of a standalone service has no party."""

    party: Party | None
    free_bytes: int


@dataclass(eq=False)
class Object:
    key: str
    segment: Segment
    size_bytes: int
    content: bytearray  # while it is being written
    writer: Party
    started_ns: int
    leased_until_ns: int = 0


@dataclass(eq=False)
class Pool:
    name: str
    values: KVStore
    world: World
    memory: Memory
    faults: Faults
    segments: list[Segment] = field(default_factory=list)
    objects: dict[str, Object] = field(default_factory=dict)  # least recently used first
    writing: dict[str, Object] = field(default_factory=dict)
    _evicting: bool = False

    def reserve(self, party: Party, key: str, size_bytes: int) -> Object | None:
        """None if there is no room. A write does not wait for eviction."""
        if self.faults.pools_are_full:
            return None
        segment = max(self.segments, key=lambda segment: segment.free_bytes, default=None)
        if segment is None or segment.free_bytes < size_bytes:
            self._evict_soon()
            return None
        segment.free_bytes -= size_bytes
        content = bytearray(size_bytes // self.memory.granule_bytes)
        self.writing[key] = Object(key, segment, size_bytes, content, party, self.world.now_ns)
        return self.writing[key]

    def commit(self, key: str) -> None:
        stored = self.objects[key] = self.writing.pop(key)
        self.values[key], stored.content = bytes(stored.content), bytearray()
        if self._fullness() > _HIGH_WATERMARK:
            self._evict_soon()

    def revoke(self, key: str) -> None:
        draft = self.writing.pop(key)
        draft.segment.free_bytes += draft.size_bytes

    def find(self, key: str, lease_ns: int = LEASE_NS) -> Object | None:
        if key not in self.objects or key not in self.values:
            return None
        stored = self.objects[key] = self.objects.pop(key)
        stored.leased_until_ns = max(stored.leased_until_ns, self.world.now_ns + lease_ns)
        return stored

    def write(self, party: Party, pieces: Sequence[tuple[Object, int, Span]]) -> list[bool]:
        """Copies each span of the party's memory into its object, at an offset."""
        if pieces and self.faults.draw("pool-write", party.instance):
            return [False] * len(pieces)
        results, granule = [], self.memory.granule_bytes
        contents = self.memory.read(party, [span for _, _, span in pieces])
        for (stored, offset, _), data in zip(pieces, contents, strict=True):
            results.append(data is not None and self.reachable(stored))
            if data and self.objects.get(stored.key) is stored:
                old = self.values[stored.key]
                self.values[stored.key] = old[: offset // granule] + data + old[offset // granule + len(data) :]
            elif data:
                stored.content[offset // granule : offset // granule + len(data)] = data
        return results

    def read(self, party: Party, stored: Object, pieces: Sequence[tuple[int, Span]]) -> bool:
        """Copies from each offset in the object into a span of the party's memory."""
        whole = self.objects.get(stored.key) is stored and stored.key in self.values
        value, granule = self.values[stored.key] if whole else bytes(stored.content), self.memory.granule_bytes
        cut = [
            (address, value[offset // granule : (offset + size) // granule])
            for offset, (address, size) in pieces
            if size
        ]
        return bool(value) and self.reachable(stored) and self.memory.write(party, cut)

    def reachable(self, stored: Object) -> bool:
        return stored.segment.party is None or self.memory.alive(stored.segment.party)

    def begin(self, party: Party, kind: MoveKind, size_bytes: int) -> Any:
        self.world.emit(MoveStarted, party.instance, kind, None, size_bytes)
        return self.world.env.timeout(self.faults.outage_ns(party.host) + _MASTER_RPC_NS + size_bytes // _BYTES_PER_NS)

    def disturb_read(self, party: Party, keys: Sequence[str]) -> Generator[Any, Any, bool]:
        """Lets the faults of a read take their course. False if it is to fail."""
        faults = self.faults.draw("pool-read", party.instance)
        if delay := faults.get("store-delay"):
            yield self.world.env.timeout(to_ns(delay.seconds))
        if "store-evict" in faults:  # the lookup leased the keys, so this takes a read that is held up for that long
            yield self.world.env.timeout(LEASE_NS + 1)
            held = (self.objects.get(key) for key in dict.fromkeys(keys))
            self.lose([stored.key for stored in held if stored and stored.leased_until_ns < self.world.now_ns])
        return "store-error" not in faults

    def end(self, party: Party, kind: MoveKind, codes: list[int]) -> list[int]:
        self.world.emit(MoveEnded, party.instance, kind, min(codes, default=0) >= 0)
        self.world.stir(party.instance)
        return codes

    def lose(self, keys: list[str]) -> None:
        for key in keys:
            stored = self.objects.pop(key)
            stored.segment.free_bytes += stored.size_bytes
            if key in self.values:
                del self.values[key]
        if keys:
            self.world.emit(PoolEvicted, self.name, len(keys))

    def forget(self, party: Party) -> None:
        """The master learns of a dead client only when its heartbeat is overdue. Until then its keys still hit."""

        def expire() -> None:
            self.lose([key for key, stored in self.objects.items() if stored.segment.party is party])
            self.segments = [segment for segment in self.segments if segment.party is not party]

        self.world.after(_CLIENT_TTL_NS, expire)

    def _fullness(self) -> float:
        used = sum(stored.size_bytes for stored in self.objects.values())
        return used / max(1, used + sum(segment.free_bytes for segment in self.segments))

    def _evict_soon(self) -> None:
        def evict() -> None:
            self._evicting = False
            share = max(_EVICTION_RATIO, self._fullness() - _HIGH_WATERMARK + _EVICTION_RATIO)
            unleased = [key for key, stored in self.objects.items() if stored.leased_until_ns <= self.world.now_ns]
            self.lose(unleased[: max(1, round(share * len(self.objects)))])

        if not self._evicting:
            self._evicting = True
            self.world.after(_EVICTION_PERIOD_NS, evict)


def size_of(spans: Sequence[Span]) -> int:
    return sum(length for _, length in spans)


def laid_out(spans: Sequence[Span]) -> list[tuple[int, Span]]:
    """Each span with its offset, one after the other."""
    offset, pieces = 0, []
    for span in spans:
        pieces.append((offset, span))
        offset += span[1]
    return pieces
