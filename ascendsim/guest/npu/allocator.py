"""The allocator gives out the device's memory, and counts how much of it is in use."""

import mmap
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.protocol import PHANTOM_BASE

LARGE_BYTES = 64 << 10
_ALIGNMENT = 512
_PAGE_CELLS = 4096
_REMEMBERED_WRITES = 1024
_MAP_NORESERVE = 0x4000


class Allocator:
    def __init__(self) -> None:
        self.use_phantoms = True  # The cpu backend uses real memory for every tensor.
        self.allocated_bytes = self.peak_bytes = 0
        self.kv_on_host = False  # KV has been copied into real memory, and may come back.
        self.phantoms: weakref.WeakValueDictionary[int, Backing] = weakref.WeakValueDictionary()
        self.writes: deque[Any] = deque(maxlen=_REMEMBERED_WRITES)  # This log explains wrong KV.
        self.on_free: Callable[[Any, int], None] = lambda shadow, nbytes: None
        self._next_address = PHANTOM_BASE
        self._host_tables: list[NDArray[np.uint8]] = []

    def phantom(self, nbytes: int) -> "Backing":
        store = self.phantoms[self._next_address] = Backing(self, self._next_address, nbytes, None)
        self._next_address += (nbytes // _ALIGNMENT + 2) * _ALIGNMENT
        return store

    def real(self, nbytes: int, storage: Any) -> "Backing":
        return Backing(self, storage.data_ptr(), nbytes, storage)

    def host_table(self, nbytes: int) -> NDArray[np.uint8]:
        """Return host memory for weights that the device reads from there. A tensor over it is a phantom."""
        self._host_tables.append(lazy_zeros(nbytes))
        return self._host_tables[-1]

    def is_host_table(self, address: int) -> bool:
        return any(0 <= address - table.ctypes.data < len(table) for table in self._host_tables)

    def move_to_host(self, store: "Backing | None") -> None:
        """Stop counting a phantom that has just been made, because it stands for host memory."""
        if store:
            self.allocated_bytes -= store.nbytes
            self.peak_bytes, store.allocator = self.allocated_bytes, Allocator()

    def reach(self, extra_bytes: int) -> None:
        """Raise the peak as if `extra_bytes` were allocated now."""
        self.peak_bytes = max(self.peak_bytes, self.allocated_bytes + extra_bytes)

    def reset_peak(self) -> None:
        self.peak_bytes = self.allocated_bytes


class Backing:
    """A backing is the memory behind one storage. `host` is a CPU storage, or None for a phantom."""

    __slots__ = (
        "__weakref__",
        "_written",
        "address",
        "allocator",
        "cells",
        "host",
        "is_cache",
        "made_up",
        "nbytes",
        "rotary",
        "shadow",
        "untouched",
    )

    def __init__(self, allocator: Allocator, address: int, nbytes: int, host: Any) -> None:
        self.allocator, self.address, self.nbytes, self.host = allocator, address, nbytes, host
        self.untouched = self.is_cache = False
        self.made_up = host is None  # Its values are not those that a real device would hold.
        self.cells: NDArray[np.uint8] | None = None
        self.rotary: Any = None  # See the module `rotary`.
        self.shadow: Any = None  # See the module `races`.
        self._written: bytearray | None = None  # This has a 1 for each page of cells that may not be zero.
        allocator.reach(nbytes)
        allocator.allocated_bytes += nbytes

    def __del__(self) -> None:
        self.allocator.allocated_bytes -= self.nbytes
        if self.shadow:
            self.allocator.on_free(self.shadow, self.nbytes)

    def ensure_cells(self) -> NDArray[np.uint8]:
        """Return the cells. Whoever writes to some of them must also call `mark_written`."""
        if self.cells is None:
            self.cells = lazy_zeros(self.nbytes // run_spec().granule_bytes + 1)
            self._written = bytearray(len(self.cells) // _PAGE_CELLS + 1)
        return self.cells

    def mark_written(self, start: int, count: int) -> None:
        assert self._written is not None
        first, end = start // _PAGE_CELLS, min((start + count) // _PAGE_CELLS + 1, len(self._written))
        self._written[first:end] = b"\1" * (end - first)

    def was_written(self, start: int, count: int) -> bool:
        """Return False if these cells are certainly zero. This touches none of their pages."""
        end = (start + count) // _PAGE_CELLS + 1
        return self._written is not None and self._written.find(1, start // _PAGE_CELLS, end) >= 0


def lazy_zeros(nbytes: int) -> NDArray[np.uint8]:
    """Allocate zeros whose pages cost nothing until they are touched."""
    if nbytes < LARGE_BYTES:
        return np.zeros(nbytes, np.uint8)
    return np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE), np.uint8)
