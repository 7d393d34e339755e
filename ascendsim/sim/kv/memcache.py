"""The virtual MemCache is one pool, in which every object also has an address (a GVA) to copy to and from.

MemCache needs an NPU to start, so this follows how vllm-ascend calls it, and has not been compared with the real one.
Allocating a key twice gives the same address, as in its newer releases. A read after its lease gives -3102, and
every other failure -1.
"""

import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

from ascendsim.events import MoveKind
from ascendsim.interfaces import KVStore
from ascendsim.protocol.messages import Span
from ascendsim.sim.faults import Faults
from ascendsim.sim.kv.mooncake_store import Codes, Stores
from ascendsim.sim.kv.pool import Client, Object, Segment
from ascendsim.sim.kv.remote_memory import Memory
from ascendsim.sim.world import SimProcess, World

NAME = "memcache"
_CAPACITY_BYTES = 1 << 40
_OBJECT_BITS = 32  # an address is the object's number, and then the offset in it
_FAILED, LEASE_EXPIRED = -1, -3102


class MemCache(Stores):
    """This is the coordinator's side of MemCache. It adds addresses and explicit leases to a pool of `Stores`."""

    def __init__(self, world: World, memory: Memory, faults: Faults, new_values: Callable[[], KVStore]) -> None:
        super().__init__(world, memory, faults, new_values)
        self._numbers: dict[Object, int] = {}
        self._objects: dict[int, Object] = {}
        self._leases: dict[tuple[SimProcess, str], int] = {}  # A client's lease of a key ends at this time.

    def init(self, process: SimProcess, init_bm: bool) -> None:
        """Start a client. One without `init_bm` only asks for keys, so its instance cannot load yet."""
        self._open(NAME)
        if init_bm:
            self.join(process, NAME, 0)
        if not self._pools[NAME].segments:
            self._pools[NAME].segments.append(Segment(None, _CAPACITY_BYTES))

    def key_info(self, process: SimProcess, keys: Sequence[str]) -> Generator[Any, Any, list[tuple[int, int] | None]]:
        """Return the size and the address of each key's object."""
        pool = self._pools[NAME]
        yield pool.begin(process, "pool-lookup", 0)
        pool.end(process, "pool-lookup", [])
        infos: list[tuple[int, int] | None] = []
        for key in keys:
            stored = pool.find(key, 0)
            infos.append((stored.size_bytes, self._address(stored)) if stored else None)
        return infos

    def allocate(self, process: SimProcess, keys: Sequence[str], sizes: Sequence[int]) -> Codes:
        """Return an address for each key, and reserve room for new keys. The address is 0 if there is no room."""
        pool = self._pools[NAME]
        yield pool.begin(process, "pool-lookup", 0)
        found = (
            pool.objects.get(key) or pool.writing.get(key) or pool.reserve(process, key, size)
            for key, size in zip(keys, sizes, strict=True)
        )
        return pool.end(process, "pool-lookup", [self._address(stored) if stored else 0 for stored in found])

    def lease(self, process: SimProcess, keys: Sequence[str], lease_ns: int) -> Codes:
        pool = self._pools[NAME]
        yield pool.begin(process, "pool-lookup", 0)
        lease_ns = lease_ns or pool.rules.lease_ns
        codes = [0 if pool.find(key, lease_ns) else _FAILED for key in keys]
        self._leases |= {(process, key): self._world.now_ns + lease_ns for key in keys}
        return pool.end(process, "pool-lookup", codes)

    def release(self, process: SimProcess, keys: Sequence[str]) -> int:
        for key in keys:
            self._leases.pop((process, key), None)
        return 0

    def finish(self, process: SimProcess, keys: Sequence[str], results: Sequence[int]) -> Codes:
        """End the writes of these keys. An object is kept if its result is 0, and dropped otherwise."""
        pool = self._pools[NAME]
        yield pool.begin(process, "pool-write", 0)
        codes = [0 if key in pool.writing or key in pool.objects else _FAILED for key in keys]
        for key, result in zip(keys, results, strict=True):
            if key in pool.writing:
                if result:
                    pool.revoke(key)
                else:
                    pool.commit(key)
        return pool.end(process, "pool-write", codes)

    def copy(
        self, process: SimProcess, addresses: Sequence[int], spans: Sequence[Span], write: bool
    ) -> Generator[Any, Any, int]:
        """Copy between addresses in the pool and spans of the process's memory. Return one code for them all."""
        pool = self._pools[NAME]
        kind: MoveKind = "pool-write" if write else "pool-read"
        arrival = pool.begin(process, kind, sum(size for _, size in spans))
        reached = (self._objects.get(address >> _OBJECT_BITS) for address in addresses)
        ok = write or (yield from pool.disturb_read(process, [stored.key for stored in reached if stored]))
        yield arrival
        pieces: dict[Object, list[tuple[int, Span]]] = {}
        for address, span in zip(addresses, spans, strict=True):
            number, offset = divmod(address, 1 << _OBJECT_BITS)
            stored = self._objects.get(number)
            if stored and offset + span[1] <= stored.size_bytes:
                pieces.setdefault(stored, []).append((offset, span))
            else:
                ok = False
        ends_ns = (self._leases.get((process, stored.key), math.inf) for stored in pieces)
        if not write and min(ends_ns, default=math.inf) < self._world.now_ns:
            return pool.end(process, "pool-read", [LEASE_EXPIRED])[0]
        if ok and write:
            writes: list[tuple[Object, int, Span]] = []
            for stored, own in pieces.items():
                writes += [(stored, offset, span) for offset, span in own]
            results = yield from pool.write(Client(process), writes)
            ok = all(results)
        elif ok:
            ok = all(pool.read(Client(process), stored, own) for stored, own in pieces.items())
        return pool.end(process, kind, [0 if ok else _FAILED])[0]

    def _address(self, stored: Object) -> int:
        number = self._numbers.setdefault(stored, len(self._numbers) + 1)
        self._objects[number] = stored
        return number << _OBJECT_BITS
