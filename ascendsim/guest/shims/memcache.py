"""This is the virtual `memcache_hybrid`, with the names of its release 1.3.0. The coordinator holds the state."""

from collections.abc import Sequence
from typing import Any

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.unsupported import note
from ascendsim.guest.shims.failing_calls import fallible
from ascendsim.guest.shims.fake_modules import ints, publish, spans, unmodelled, use_pool
from ascendsim.protocol import services

_POOL = "memcache"
_INTO_THE_POOL = (0, 3)  # from the device, and from the host
_REST = """
    setup remove remove_batch remove_all prefetch evict get_batch put_batch batch_put_from batch_copy_layers
"""


class KeyInfo:
    """This holds the size of one object in MemCache, and its global virtual address (GVA)."""

    def __init__(self, size: int = 0, address: int = 0) -> None:
        self._size, self._address = size, address

    def size(self) -> int:
        return self._size

    def gva_list(self) -> list[int]:
        return [self._address] if self._size else []


@fallible(batch_alloc=0, batch_get_key_info=KeyInfo())
class DistributedObjectStore(unmodelled("DistributedObjectStore", _REST)):  # type: ignore[misc]
    """This stands in for MemCache's client. It passes the calls on to the pool in the coordinator."""

    def init(self, device_id: int, init_bm: bool = True) -> int:
        note("MemCache is modelled on how vllm-ascend calls it. It has not been compared with the real one.")
        loop.call(services.MemCache.init, init_bm)
        return 0

    def close(self) -> int:
        return 0

    def register_buffer(self, buffer_ptr: int, size: int) -> int:
        return 0

    unregister_buffer = register_buffer

    def batch_is_exist(self, keys: Sequence[str]) -> list[int]:
        return loop.call(services.MemCache.exists, _POOL, list(keys))

    def batch_get_key_info(self, keys: Sequence[str], flags: int = 0) -> list[KeyInfo]:
        return [KeyInfo(*found or ()) for found in loop.call(services.MemCache.key_info, list(keys))]

    def batch_put_from_layers(self, keys: Sequence[str], buffer_ptrs: Any, sizes: Any, direct: int = 0) -> list[int]:
        return self._move("put", keys, buffer_ptrs, sizes)

    def batch_get_into_layers(self, keys: Sequence[str], buffer_ptrs: Any, sizes: Any, direct: int = 1) -> list[int]:
        return self._move("get", keys, buffer_ptrs, sizes)

    def put_from(self, key: str, buffer_ptr: int, size: int, direct: int = 3) -> int:
        return self._move("put", [key], [[buffer_ptr]], [[size]])[0]

    def batch_get_into(self, keys: Sequence[str], buffer_ptrs: Any, sizes: Any, direct: int = 2) -> list[int]:
        return self._move("get", keys, [[each] for each in buffer_ptrs], [[each] for each in sizes])

    def batch_alloc(self, keys: Sequence[str], sizes: Any, media: int = 1, lease_ttl_ms: int = 0) -> list[int]:
        return loop.call(services.MemCache.allocate, list(keys), ints(sizes))

    def batch_copy(self, gva_ptrs: Any, buffer_ptrs: Any, sizes: Any, direct: int) -> int:
        use_pool(
            map(str, ints(gva_ptrs)), ([each] for each in spans(buffer_ptrs, sizes)), loads=direct not in _INTO_THE_POOL
        )
        return loop.call(services.MemCache.copy, ints(gva_ptrs), spans(buffer_ptrs, sizes), direct in _INTO_THE_POOL)

    def batch_write_finish(self, keys: Sequence[str], results: Any) -> list[int]:
        return loop.call(services.MemCache.finish, list(keys), ints(results))

    def batch_add_lease(self, keys: Sequence[str], lease_ttl_ms: int = 0) -> list[int]:
        return loop.call(services.MemCache.lease, list(keys), lease_ttl_ms * 10**6)

    def batch_remove_lease(self, keys: Sequence[str]) -> int:
        return loop.call(services.MemCache.release, list(keys))

    def _move(self, operation: str, keys: Sequence[str], addresses: Any, sizes: Any) -> list[int]:
        buffers = list(map(spans, addresses, sizes))
        use_pool(keys, buffers, loads=operation == "get")
        request = services.MemCache.get if operation == "get" else services.MemCache.put
        codes = loop.call(request, _POOL, list(keys), buffers)
        return [-1 if code < 0 else 0 for code in codes]


def install() -> None:
    names = {"DistributedObjectStore": DistributedObjectStore, "KeyInfo": KeyInfo}
    publish({"memcache_hybrid": names, "memcache": names})  # the second is its older name
