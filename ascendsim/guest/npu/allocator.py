"""The allocator gives out the device's memory, and counts how much of it is in use."""

import ctypes
import mmap
import weakref
from collections import deque
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.npu.segments import SMALL_BYTES, Block, Segments
from ascendsim.protocol.messages import PHANTOM_BASE

LARGE_BYTES = 64 << 10
_ALIGNMENT = 512
_PAGE_CELLS = 4096
_REMEMBERED_WRITES = 1024
_MAP_NORESERVE = 0x4000


class Allocator:
    """This class stands for torch_npu's caching allocator."""

    def __init__(self) -> None:
        self.use_phantoms = True  # The cpu backend uses real memory for every tensor.
        self.allocated_bytes = self.peak_bytes = 0
        self.highest_bytes = 0  # This is a second peak, which the target cannot reset.
        self.on_growth: Callable[[], None] = lambda: None
        self.in_graph_pool = False  # New tensors are part of the graphs' memory, which is counted as a whole.
        self.segments: Segments | None = None  # With expandable segments, no memory is stranded.
        self._frozen_stranded_bytes = 0
        self.kv_on_host = False  # KV has been copied into real memory, and may come back.
        self.phantoms: weakref.WeakValueDictionary[int, Backing] = weakref.WeakValueDictionary()
        self.real_sizes: dict[int, int] = {}  # These are by address, for kernels that get only a table of addresses.
        self.writes: deque[Any] = deque(maxlen=_REMEMBERED_WRITES)  # This log explains wrong KV.
        self.on_free: Callable[[Any, int], None] = lambda shadow, nbytes: None
        self.pool: MutableMapping[int, Backing] | None = None  # New tensors belong to this pool of sleep mode.
        self._next_address = PHANTOM_BASE
        self._host_tables: list[NDArray[np.uint8]] = []

    def phantom(self, nbytes: int) -> "Backing":
        store = self.phantoms[self._next_address] = Backing(self, self._next_address, nbytes, None)
        self._next_address += (nbytes // _ALIGNMENT + 2) * _ALIGNMENT
        return store

    def real(self, nbytes: int, storage: Any) -> "Backing":
        store = Backing(self, storage.data_ptr(), nbytes, storage)
        self.real_sizes[store.address] = nbytes
        return store

    def host_table(self, nbytes: int) -> NDArray[np.uint8]:
        """Return host memory for weights that the device reads from there. A tensor over it is a phantom."""
        self._host_tables.append(lazy_zeros(nbytes))
        return self._host_tables[-1]

    def is_host_table(self, address: int) -> bool:
        return any(0 <= address - table.ctypes.data < len(table) for table in self._host_tables)

    def move_to_host(self, store: "Backing | None") -> None:
        """Stop counting a phantom that has just been made, because it stands for host memory."""
        if store:
            store.release()
            self.reset_peak()

    def reach(self, extra_bytes: int) -> None:
        """Raise the peak as if `extra_bytes` were allocated now."""
        reached = self.allocated_bytes + extra_bytes
        if reached > self.peak_bytes:
            self.peak_bytes = reached
        if reached > self.highest_bytes:
            self.highest_bytes = reached
            self.on_growth()

    def reset_peak(self) -> None:
        self.peak_bytes = self.allocated_bytes

    @property
    def stranded_bytes(self) -> int:
        return self.segments.stranded_bytes() if self.segments else self._frozen_stranded_bytes

    def empty_cache(self) -> None:
        if self.segments:
            self.segments.empty_cache()

    def freeze_segments(self) -> None:
        """Keep the count of stranded memory as it is now, so that steps do not pay for following it."""
        self._frozen_stranded_bytes, self.segments = self.stranded_bytes, None


class Backing:
    """A backing is the memory behind one storage. `host` is a CPU storage, or None for a phantom."""

    __slots__ = (
        "__weakref__",
        "_block",
        "_counted_bytes",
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
        self._counted_bytes = 0 if allocator.in_graph_pool else nbytes
        self._block: Block | None = None
        if allocator.segments and self._counted_bytes > SMALL_BYTES:
            self._block = allocator.segments.take(nbytes)
        allocator.allocated_bytes += self._counted_bytes
        allocator.reach(0)
        if allocator.pool is not None and nbytes:
            allocator.pool[address] = self

    def __del__(self) -> None:
        self.release()
        self.allocator.real_sizes.pop(self.address, None)
        if self.shadow:
            self.allocator.on_free(self.shadow, self.nbytes)

    def release(self) -> None:
        """Stop counting this memory."""
        self.allocator.allocated_bytes -= self._counted_bytes
        if self._block and self.allocator.segments:
            self.allocator.segments.give_back(self._block)
        self._counted_bytes, self._block = 0, None

    def unmap(self) -> None:
        """Lose the contents, and stop counting this memory until `map`."""
        self.restore({})
        self.release()

    def map(self) -> None:
        self.allocator.allocated_bytes += self.nbytes - self._counted_bytes
        self._counted_bytes = self.nbytes
        self.allocator.reach(0)

    def _pages(self) -> dict[int, NDArray[np.uint8]]:
        """Return the parts of the memory that may not be zero."""
        if self.host is not None:
            raw = memoryview((ctypes.c_char * self.nbytes).from_address(self.address))
            return {} if self.untouched else {0: np.frombuffer(raw, np.uint8)}
        return {page: self.ensure_cells()[page * _PAGE_CELLS :][:_PAGE_CELLS] for page in self._written_pages()}

    def _written_pages(self) -> list[int]:
        return np.flatnonzero(np.frombuffer(self._written or b"", np.uint8)).tolist()

    def contents(self) -> dict[int, NDArray[np.uint8]]:
        return {page: view.copy() for page, view in self._pages().items()}

    def restore(self, contents: dict[int, NDArray[np.uint8]]) -> None:
        for page, view in self._pages().items():
            view[:] = contents.get(page, 0)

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

    def mark_runs_written(self, starts: NDArray[Any], count: int) -> None:
        assert self._written is not None
        pages = np.frombuffer(self._written, np.uint8)
        for offset in (*range(0, count, _PAGE_CELLS), count - 1):
            pages[(starts + offset) // _PAGE_CELLS] = 1

    def was_written(self, start: int, count: int) -> bool:
        """Return False if these cells are certainly zero. This touches none of their pages."""
        end = (start + count) // _PAGE_CELLS + 1
        return self._written is not None and self._written.find(1, start // _PAGE_CELLS, end) >= 0

    def written_runs(self, start: int, count: int) -> list[range]:
        """Return the parts of some cells that may not be zero."""
        pages = self._written_pages()
        runs = (range(max(page * _PAGE_CELLS, start), min((page + 1) * _PAGE_CELLS, start + count)) for page in pages)
        return list(filter(None, runs))

    def were_written(self, starts: NDArray[Any], ends: NDArray[Any]) -> NDArray[np.bool_]:
        """Return the same for many runs of cells."""
        assert self._written is not None
        pages, firsts, lasts = np.frombuffer(self._written, np.uint8), starts // _PAGE_CELLS, ends // _PAGE_CELLS
        found = pages[firsts] > 0
        for offset in range(1, int((lasts - firsts).max()) + 1):
            found |= pages[np.minimum(firsts + offset, lasts)] > 0
        return found


def lazy_zeros(nbytes: int) -> NDArray[np.uint8]:
    """Allocate zeros whose pages cost nothing until they are touched."""
    if nbytes < LARGE_BYTES:
        return np.zeros(nbytes, np.uint8)
    return np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE), np.uint8)
