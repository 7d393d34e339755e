"""This module has the memory pools of sleep mode, and the native calls with which the target unmaps them.

Each tensor of a pool is one allocation. Memory that is unmapped reads as zeros afterwards.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from ascendsim.guest.instrument.unsupported import Bundle, unsupported
from ascendsim.guest.npu.allocator import Backing
from ascendsim.guest.npu.device import npu

_TO_DEVICE, _TO_HOST = 1, 2  # These are CANN's kinds of copy.
_stores: weakref.WeakValueDictionary[int, Backing] = weakref.WeakValueDictionary()
_backups: dict[int, Any] = {}  # by their address on the host
_on_malloc: Callable[[tuple[int, int, int, int]], None]


def init_module(on_malloc: Any, on_free: Any) -> None:
    global _on_malloc
    _on_malloc = on_malloc


class MemPool:
    """A pool tells the target of the tensors that outlive its context, so that temporaries cost nothing."""

    def __init__(self, allocator: Any = None) -> None:
        self.stores: weakref.WeakValueDictionary[int, Backing] = weakref.WeakValueDictionary()

    def snapshot(self) -> list[dict[str, Any]]:
        blocks = ({"address": at, "size": each.nbytes, "state": "active_allocated"} for at, each in self.stores.items())
        return [{"address": block["address"], "allocated_size": block["size"], "blocks": [block]} for block in blocks]


@contextlib.contextmanager
def use_mem_pool(pool: MemPool) -> Iterator[None]:
    outer, on_malloc = npu.allocator.pool, _on_malloc
    npu.allocator.pool = pool.stores
    try:
        yield
    finally:
        npu.allocator.pool = outer
    for address, store in pool.stores.items():
        _stores[address] = store
        on_malloc((npu.index, store.nbytes, address, address))


def python_unmap_and_release(device: int, nbytes: int, address: int, handle: int) -> None:
    if store := _stores.get(address):
        store.unmap()


def python_create_and_map(device: int, nbytes: int, address: int, handle: int) -> None:
    if store := _stores.get(address):
        store.map()


def memcpy(destination: int, room: int, source: int, nbytes: int, kind: int) -> int:
    """Stand in for `acl.rt.memcpy`, between a whole allocation and its backup."""
    if kind == _TO_HOST:
        _backups[destination] = (store := _stores.get(source)) and store.contents()
    elif kind != _TO_DEVICE or source not in _backups:
        unsupported("this use of acl.rt.memcpy")
    elif store := _stores.get(destination):
        store.restore(_backups[source])
    return 0


MEMORY = Bundle(
    NPUPluggableAllocator=lambda *names: Bundle(_allocator=None), MemPool=MemPool, use_mem_pool=use_mem_pool
)
EXTENSION = {each.__name__: each for each in (init_module, python_unmap_and_release, python_create_and_map)}
