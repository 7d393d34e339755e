"""The virtual Mooncake store. Its codes, leases and eviction are those of Mooncake 0.3.13.post1."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ascendsim.events import SECOND, MoveEnded, MoveKind, MoveStarted, PoolEvicted, PoolJoined
from ascendsim.interfaces import KVStore
from ascendsim.protocol import Span
from ascendsim.sim.moves import Memory, MoveFaults
from ascendsim.sim.world import Party, World

NO_SPACE, INVALID, NOT_FOUND, LEASED, LEASE_EXPIRED, TRANSFER_FAILED = -200, -600, -704, -706, -707, -800
_LEASE_NS = _CLIENT_TTL_NS = 10 * SECOND
_HIGH_WATERMARK, _EVICTION_RATIO, _EVICTION_PERIOD_NS = 0.90, 0.05, 10_000_000
_MASTER_RPC_NS = 200_000  # these two are estimates
_BYTES_PER_NS = 20


@dataclass(eq=False)
class _Segment:
    """The memory that one client lends to the pool."""

    party: Party
    free_bytes: int


@dataclass
class _Object:
    segment: _Segment
    size_bytes: int
    leased_until_ns: int = 0


@dataclass
class _Pool:
    name: str
    values: KVStore
    segments: list[_Segment] = field(default_factory=list)
    objects: dict[str, _Object] = field(default_factory=dict)  # least recently used first
    writing: set[str] = field(default_factory=set)
    evicting: bool = False

    def drop(self, key: str) -> None:
        stored = self.objects.pop(key)
        stored.segment.free_bytes += stored.size_bytes
        if key in self.values:
            del self.values[key]

    def fullness(self) -> float:
        used = sum(stored.size_bytes for stored in self.objects.values())
        return used / max(1, used + sum(segment.free_bytes for segment in self.segments))


class Stores:
    """One pool for each master's address. The master itself is always there."""

    def __init__(self, world: World, memory: Memory, faults: MoveFaults, new_values: Callable[[], KVStore]) -> None:
        self._world, self._memory, self._faults, self._new_values = world, memory, faults, new_values
        self._pools: dict[str, _Pool] = {}

    def join(self, party: Party, master: str, segment_bytes: int) -> None:
        if master not in self._pools:
            self._pools[master] = _Pool(master, self._new_values())
        if segment_bytes:
            self._pools[master].segments.append(_Segment(party, segment_bytes))
        self._world.emit(PoolJoined, party.instance, master)

    def exists(self, party: Party, master: str, keys: Sequence[str]) -> Generator[Any, Any, list[int]]:
        yield self._begin(party, "pool-lookup", 0)
        return self._end(party, "pool-lookup", [int(self._lease(self._pools[master], key) is not None) for key in keys])

    def put(
        self, party: Party, master: str, keys: Sequence[str], spans: Sequence[Sequence[Span]]
    ) -> Generator[Any, Any, list[int]]:
        pool, codes = self._pools[master], []
        placed: dict[int, _Object] = {}
        for index, (key, size) in enumerate(zip(keys, map(_size, spans), strict=True)):
            segment = max(pool.segments, key=lambda segment: segment.free_bytes, default=None)
            if not key or not size:
                codes.append(INVALID)
            elif key in pool.objects or key in pool.writing:  # the first value stays
                codes.append(0)
            elif segment is None or segment.free_bytes < size:  # a put does not wait for eviction
                codes.append(NO_SPACE)
            else:
                codes.append(0)
                segment.free_bytes -= size
                pool.writing.add(key)
                placed[index] = _Object(segment, size)
        yield self._begin(party, "pool-write", sum(stored.size_bytes for stored in placed.values()))
        contents = iter(self._memory.read(party, [span for index in placed for span in spans[index]]))
        for index, stored in placed.items():
            key, pieces = keys[index], [next(contents) for _ in spans[index]]
            pool.writing.remove(key)
            if None in pieces or not self._memory.alive(stored.segment.party):
                stored.segment.free_bytes += stored.size_bytes
                codes[index] = TRANSFER_FAILED
            else:
                pool.objects[key], pool.values[key] = stored, b"".join(filter(None, pieces))
        if not pool.evicting and (NO_SPACE in codes or pool.fullness() > _HIGH_WATERMARK):
            pool.evicting = True
            self._world.after(_EVICTION_PERIOD_NS, lambda: self._evict(pool))
        return self._end(party, "pool-write", codes)

    def get(
        self, party: Party, master: str, keys: Sequence[str], spans: Sequence[Sequence[Span]]
    ) -> Generator[Any, Any, list[int]]:
        pool = self._pools[master]
        found = [self._lease(pool, key) for key in keys]
        deadline_ns = self._world.now_ns + _LEASE_NS
        arrival = self._begin(party, "pool-read", sum(stored.size_bytes for stored in found if stored))
        faulted = self._faults.draw("store", party.instance)
        yield arrival
        codes = []
        for key, stored, buffers in zip(keys, found, spans, strict=True):
            if stored is None or key not in pool.values:
                codes.append(NOT_FOUND)
            elif _size(buffers) < stored.size_bytes:
                codes.append(INVALID)
            elif (
                faulted
                or _size(buffers) > stored.size_bytes
                or not self._memory.alive(stored.segment.party)
                or not self._memory.write(party, self._split(pool.values[key], buffers))
            ):
                codes.append(TRANSFER_FAILED)
            else:
                codes.append(stored.size_bytes if self._world.now_ns <= deadline_ns else LEASE_EXPIRED)
        return self._end(party, "pool-read", codes)

    def remove(self, party: Party, master: str, key: str, force: bool) -> int:
        pool = self._pools[master]
        if key not in pool.objects:
            return NOT_FOUND
        if not force and pool.objects[key].leased_until_ns > self._world.now_ns:
            return LEASED
        self._lose(pool, [key])
        return 0

    def remove_all(self, party: Party, master: str, force: bool) -> int:
        return [self.remove(party, master, key, force) for key in list(self._pools[master].objects)].count(0)

    def forget(self, party: Party) -> None:
        """The master learns of a dead client only when its heartbeat is overdue. Until then its keys still hit."""

        def expire() -> None:
            for pool in self._pools.values():
                self._lose(pool, [key for key, stored in pool.objects.items() if stored.segment.party is party])
                pool.segments = [segment for segment in pool.segments if segment.party is not party]

        self._world.after(_CLIENT_TTL_NS, expire)

    def _begin(self, party: Party, kind: MoveKind, size_bytes: int) -> Any:
        self._world.emit(MoveStarted, party.instance, kind, None, size_bytes)
        return self._world.env.timeout(_MASTER_RPC_NS + size_bytes // _BYTES_PER_NS)

    def _end(self, party: Party, kind: MoveKind, codes: list[int]) -> list[int]:
        self._world.emit(MoveEnded, party.instance, kind, min(codes, default=0) >= 0)
        self._world.stir(party.instance)
        return codes

    def _lease(self, pool: _Pool, key: str) -> _Object | None:
        if key not in pool.objects or key not in pool.values:
            return None
        stored = pool.objects[key] = pool.objects.pop(key)
        stored.leased_until_ns = self._world.now_ns + _LEASE_NS
        return stored

    def _split(self, value: bytes, buffers: Sequence[Span]) -> list[tuple[int, bytes]]:
        pieces, start = [], 0
        for address, length in buffers:
            end = start + length // self._memory.granule_bytes
            pieces.append((address, value[start:end]))
            start = end
        return pieces

    def _evict(self, pool: _Pool) -> None:
        pool.evicting = False
        share = max(_EVICTION_RATIO, pool.fullness() - _HIGH_WATERMARK + _EVICTION_RATIO)
        unleased = [key for key, stored in pool.objects.items() if stored.leased_until_ns <= self._world.now_ns]
        self._lose(pool, unleased[: max(1, round(share * len(pool.objects)))])

    def _lose(self, pool: _Pool, keys: list[str]) -> None:
        for key in keys:
            pool.drop(key)
        if keys:
            self._world.emit(PoolEvicted, pool.name, len(keys))


def _size(spans: Sequence[Span]) -> int:
    return sum(length for _, length in spans)
