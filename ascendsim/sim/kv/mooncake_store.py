"""This is the virtual Mooncake store. Its codes are those of Mooncake 0.3.13.post1."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

from ascendsim.events import SECOND, PoolJoined, PoolListed
from ascendsim.interfaces import KVStore
from ascendsim.protocol.messages import Span
from ascendsim.protocol.services import Ranges
from ascendsim.sim.faults import Faults
from ascendsim.sim.kv.mooncake_engine import Engine
from ascendsim.sim.kv.pool import NO_SPACE, Client, Object, Pool, PoolRules, Segment, laid_out, size_of
from ascendsim.sim.kv.remote_memory import Memory
from ascendsim.sim.world import SimProcess, World

INVALID, ILLEGAL_CLIENT, NOT_READY, NOT_FOUND, EXISTS = -600, -601, -703, -704, -705
LEASED, LEASE_EXPIRED, TRANSFER_FAILED = -706, -707, -800
_SESSION_NS = 30 * SECOND
_USUAL_RULES = PoolRules()

Codes = Generator[Any, Any, list[int]]


class Stores:
    """This is the coordinator's side of the Mooncake store. It keeps one pool for each master's address.

    The master itself never fails.
    """

    def __init__(
        self,
        world: World,
        memory: Memory,
        faults: Faults,
        new_values: Callable[[], KVStore],
        rules: PoolRules = _USUAL_RULES,
        engines: Mapping[int, Engine] = {},
    ) -> None:
        self._rules, self._engines = rules, engines
        self._world, self._memory, self._faults, self._new_values = world, memory, faults, new_values
        self._pools: dict[str, Pool] = {}
        self._puts: dict[tuple[SimProcess, str], Object] = {}  # open sessions
        self._gets: dict[tuple[SimProcess, str], tuple[Object, int]] = {}

    def listings(self) -> list[PoolListed]:
        return [PoolListed(self._world.now_ns, name, tuple(pool.objects)) for name, pool in self._pools.items()]

    def _open(self, master: str) -> None:
        if master not in self._pools:
            self._pools[master] = Pool(master, self._new_values(), self._world, self._memory, self._faults, self._rules)

    def join(self, process: SimProcess, master: str, segment_bytes: int) -> None:
        self._open(master)
        if segment_bytes:
            self._pools[master].segments.append(Segment(process, segment_bytes))
        self._world.emit(PoolJoined, instance=process.instance, pool=master)

    def _client(self, process: SimProcess, port: int | None) -> Client:
        """Return the client whose engine has this port. A process may have several, each with its own engine."""
        return Client(process, None if port is None else self._engines[port])

    def exists(self, process: SimProcess, master: str, keys: Sequence[str]) -> Codes:
        pool = self._pools[master]
        yield pool.begin(process, "pool-lookup", 0)
        return pool.end(process, "pool-lookup", [int(pool.find(key) is not None) for key in keys])

    def put(
        self,
        process: SimProcess,
        master: str,
        keys: Sequence[str],
        spans: Sequence[Sequence[Span]],
        port: int | None = None,
        prefers_own_segment: bool = False,
    ) -> Codes:
        pool = self._pools[master]
        codes = [0] * len(keys)
        placed: dict[int, Object] = {}
        for index, (key, size) in enumerate(zip(keys, map(size_of, spans), strict=True)):
            if not key or not size:
                codes[index] = INVALID
            elif key not in pool.objects and key not in pool.writing:  # or else the first value stays
                if draft := pool.reserve(process, key, size, prefers_own_segment):
                    placed[index] = draft
                else:
                    codes[index] = NO_SPACE
        yield pool.begin(process, "pool-write", sum(draft.size_bytes for draft in placed.values()))
        pieces = [(draft, *piece) for index, draft in placed.items() for piece in laid_out(spans[index])]
        failed = yield from _failing_writes(pool, self._client(process, port), pieces)
        for index, draft in placed.items():
            if pool.writing.get(draft.key) is draft:
                if draft in failed:
                    pool.revoke(draft.key)
                else:
                    pool.commit(draft.key)
            codes[index] = TRANSFER_FAILED if draft in failed else 0
        return pool.end(process, "pool-write", codes)

    def get(
        self,
        process: SimProcess,
        master: str,
        keys: Sequence[str],
        spans: Sequence[Sequence[Span]],
        port: int | None = None,
    ) -> Codes:
        pool, client = self._pools[master], self._client(process, port)
        arrival = pool.begin(process, "pool-read", sum(map(size_of, spans)))
        faulted = not (yield from pool.disturb_read(process, keys))
        found = [pool.find(key) for key in keys]
        deadline_ns = self._world.now_ns + self._rules.lease_ns
        yield arrival
        codes = []
        for key, stored, buffers in zip(keys, found, spans, strict=True):
            if stored is None or key not in pool.values:
                codes.append(NOT_READY if key in pool.writing else NOT_FOUND)
            elif size_of(buffers) < stored.size_bytes:
                codes.append(INVALID)
            elif faulted or size_of(buffers) > stored.size_bytes or not pool.read(client, stored, laid_out(buffers)):
                codes.append(TRANSFER_FAILED)
            else:
                codes.append(stored.size_bytes if self._world.now_ns <= deadline_ns else LEASE_EXPIRED)
        yield from pool.stall(client, found)
        return pool.end(process, "pool-read", codes)

    def remove(self, process: SimProcess, master: str, key: str, force: bool) -> int:
        pool = self._pools[master]
        if key not in pool.objects:
            return NOT_FOUND
        if not force and pool.objects[key].leased_until_ns > self._world.now_ns:
            return LEASED
        pool.lose([key])
        return 0

    def remove_all(self, process: SimProcess, master: str, force: bool) -> int:
        """Remove every object that may be removed, and return their number."""
        return [self.remove(process, master, key, force) for key in list(self._pools[master].objects)].count(0)

    def forget(self, process: SimProcess) -> None:
        for pool in self._pools.values():
            pool.forget(process)

    # Sessions, in which an object is written or read a range at a time

    def start_put(
        self,
        process: SimProcess,
        master: str,
        keys: Sequence[str],
        sizes: Sequence[int],
        prefers_own_segment: bool = False,
    ) -> Codes:
        pool = self._pools[master]

        def start(key: str, size: int) -> int:
            if (process, key) in self._puts or not key or size <= 0:
                return INVALID
            if key in pool.writing and self._world.now_ns - pool.writing[key].started_ns > _SESSION_NS:
                pool.revoke(key)
            if key in pool.objects or key in pool.writing:
                return EXISTS
            if draft := pool.reserve(process, key, size, prefers_own_segment):
                self._puts[process, key] = draft
            return 0 if draft else NO_SPACE

        yield pool.begin(process, "pool-lookup", 0)
        codes = list(map(start, keys, sizes))
        return pool.end(process, "pool-lookup", codes)

    def put_ranges(
        self, process: SimProcess, master: str, keys: Sequence[str], ranges: Ranges, port: int | None = None
    ) -> Codes:
        pool = self._pools[master]
        yield pool.begin(process, "pool-write", sum(map(_bytes_in, ranges)))
        drafts = [_within(self._puts.get((process, key)), own) for key, own in zip(keys, ranges, strict=True)]
        pieces = [(draft, *piece) for draft, own in zip(drafts, ranges, strict=True) if draft for piece in own]
        failed = yield from _failing_writes(pool, self._client(process, port), pieces)
        codes = []
        for draft, own in zip(drafts, ranges, strict=True):
            if draft is None:
                codes.append(INVALID)
            elif draft in failed:
                codes.append(TRANSFER_FAILED)
            else:
                codes.append(_bytes_in(own))
        return pool.end(process, "pool-write", codes)

    def end_put(self, process: SimProcess, master: str, keys: Sequence[str], keep: bool) -> Codes:
        """End the sessions of these keys. An object is kept even if parts of it were never written."""
        pool = self._pools[master]

        def end(key: str) -> int:
            draft = self._puts.pop((process, key), None)
            if draft is None:
                return INVALID
            if pool.writing.get(key) is not draft:
                return ILLEGAL_CLIENT
            if keep:
                pool.commit(key)
            else:
                pool.revoke(key)
            return 0

        yield pool.begin(process, "pool-write", 0)
        return pool.end(process, "pool-write", list(map(end, keys)))

    def start_get(self, process: SimProcess, master: str, keys: Sequence[str]) -> Codes:
        pool = self._pools[master]

        def start(key: str) -> int:
            if stored := pool.find(key):
                self._gets[process, key] = stored, self._world.now_ns + self._rules.lease_ns
                return 0
            return NOT_READY if key in pool.writing else NOT_FOUND

        yield pool.begin(process, "pool-lookup", 0)
        return pool.end(process, "pool-lookup", list(map(start, keys)))

    def get_ranges(
        self, process: SimProcess, master: str, keys: Sequence[str], ranges: Ranges, port: int | None = None
    ) -> Codes:
        pool, client = self._pools[master], self._client(process, port)
        arrival = pool.begin(process, "pool-read", sum(map(_bytes_in, ranges)))
        faulted = not (yield from pool.disturb_read(process, keys))

        def read(key: str, own: Sequence[tuple[int, Span]]) -> int:
            stored, deadline_ns = self._gets.get((process, key), (None, 0))
            if stored is None or not _within(stored, own):
                return INVALID
            if self._world.now_ns > deadline_ns:  # a read does not renew the lease
                del self._gets[process, key]
                return LEASE_EXPIRED
            return TRANSFER_FAILED if faulted or not pool.read(client, stored, own) else _bytes_in(own)

        yield arrival
        codes = list(map(read, keys, ranges))
        yield from pool.stall(client, [pool.objects.get(key) for key in keys])
        return pool.end(process, "pool-read", codes)

    def end_get(self, process: SimProcess, master: str, keys: Sequence[str]) -> int:
        for key in keys:
            self._gets.pop((process, key), None)
        return 0


def _failing_writes(
    pool: Pool, client: Client, pieces: Sequence[tuple[Object, int, Span]]
) -> Generator[Any, Any, set[Object]]:
    """Write the pieces, and return the objects of which a piece could not be written."""
    results = yield from pool.write(client, pieces)
    return {piece[0] for piece, ok in zip(pieces, results, strict=True) if not ok}


def _bytes_in(ranges: Sequence[tuple[int, Span]]) -> int:
    return sum(length for _, (_, length) in ranges)


def _within(stored: Object | None, ranges: Sequence[tuple[int, Span]]) -> Object | None:
    """Return the object if all the ranges lie inside it, or else None."""
    return stored if stored and all(0 <= at <= stored.size_bytes - size for at, (_, size) in ranges) else None
