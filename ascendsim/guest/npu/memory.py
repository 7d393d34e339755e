"""Device memory. A device tensor is a plain `torch.Tensor` over one of two kinds of storage.

A *real* one is host memory, and holds the runner's bookkeeping: token ids, positions, block tables.

A *phantom* (weights, activations, the KV cache) has a size and an address, and no bytes. Once KV is written to it,
it gets *cells*: one byte for each granule of 32. Cells have the tensor's own layout at a smaller scale, so views
need no handling at all, and a transfer by address is a copy of cells. In real memory a granule is its cell, repeated.
"""

import ctypes
import functools
import math
import mmap
import operator
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ascendsim.guest import this
from ascendsim.guest.gaps import Unmodelled, gap
from ascendsim.protocol import Span

CPU, META = torch.device("cpu"), torch.device("meta")
PHANTOM_BASE = 1 << 56  # not a valid x86 or Arm address, so a stray access faults and corrupts nothing
_ALIGNMENT = 512
_LARGE_BYTES = 64 << 10
_MAP_NORESERVE = 0x4000
_DLPACK_DEVICE_ID = 12  # its offset in a DLTensor: after the data pointer and the device type
_CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
_alias = torch.ops.aten.as_strided.default.redispatch
_device = functools.cache(torch.device)
_empty, _zeros = torch.empty, torch.zeros

phantoms = True  # the cpu backend has real memory throughout
device_index = 0
allocated_bytes = peak_bytes = 0
kv_on_host = False  # KV has been copied into real memory, and may come back
_next_address = PHANTOM_BASE
_phantoms: "weakref.WeakValueDictionary[int, Backing]" = weakref.WeakValueDictionary()


class Backing:
    __slots__ = ("__weakref__", "address", "cells", "host", "made_up", "nbytes", "untouched")

    def __init__(self, nbytes: int, host: Any) -> None:
        global _next_address, allocated_bytes, peak_bytes
        self.nbytes, self.host, self.untouched = nbytes, host, False
        self.made_up = host is None  # its values are not what a real device would hold
        self.cells: NDArray[np.uint8] | None = None
        if host is None:
            self.address = _next_address
            _next_address += (nbytes // _ALIGNMENT + 2) * _ALIGNMENT
            _phantoms[self.address] = self
        else:
            self.address = host.data_ptr()
        allocated_bytes += nbytes
        peak_bytes = max(peak_bytes, allocated_bytes)

    def __del__(self) -> None:
        global allocated_bytes
        allocated_bytes -= self.nbytes

    def ensure_cells(self) -> NDArray[np.uint8]:
        if self.cells is None:
            self.cells = lazy_zeros(self.nbytes // granule_bytes() + 1)
        return self.cells


def granule_bytes() -> int:
    return this.spec.run.granule_bytes


def lazy_zeros(nbytes: int) -> NDArray[np.uint8]:
    """Pages that are never touched cost nothing."""
    if nbytes < _LARGE_BYTES:
        return np.zeros(nbytes, np.uint8)
    return np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE), np.uint8)


def device() -> torch.device:
    return _device("npu", device_index)


def backing(tensor: torch.Tensor) -> Backing | None:
    return None if tensor.is_cpu or tensor.is_meta else getattr(tensor.untyped_storage(), "_backing", None)


def is_phantom(tensor: torch.Tensor) -> bool:
    found = backing(tensor)
    return found is not None and found.host is None


def is_made_up(tensor: torch.Tensor) -> bool:
    found = backing(tensor)
    return found is not None and found.made_up


def holds_kv(tensor: torch.Tensor) -> bool:
    found = backing(tensor)
    return found is not None and found.cells is not None


@functools.cache
def _blank(dtype: torch.dtype, index: int) -> torch.Tensor:
    """An empty tensor on that device. torch's Python backend makes them on device 0 only; DLPack can name any."""
    capsule = torch.to_dlpack(torch._C._acc.create_empty_tensor((0,), torch.uint8))
    open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(address + _DLPACK_DEVICE_ID).value = index
    return torch.ops.aten.view.dtype.redispatch(_CPU_KEYS, torch.from_dlpack(capsule), dtype)


class Layout(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    offset: int = 0

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        return cls(tensor.shape, tensor.stride(), tensor.dtype, tensor.storage_offset())

    @classmethod
    def contiguous(cls, shape: Sequence[int], dtype: torch.dtype) -> "Layout":
        strides = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            strides[axis - 1] = strides[axis] * max(shape[axis], 1)
        return cls(shape, strides, dtype)

    @property
    def nbytes(self) -> int:
        last = self.offset + sum(map(operator.mul, self.shape, self.strides)) - sum(self.strides)
        return 0 if 0 in self.shape else (last + 1) * self.dtype.itemsize


def _tensor(store: Backing, layout: Layout) -> torch.Tensor:
    storage = torch._C._construct_storage_from_data_pointer(store.address, device(), store.nbytes)
    storage._backing = store
    if device_index:
        tensor = _alias(_CPU_KEYS, _blank(layout.dtype, device_index), (0,), (1,))
    else:
        tensor = torch._C._acc.create_empty_tensor((0,), layout.dtype)
    _set_storage(_CPU_KEYS, tensor, storage, layout.offset, layout.shape, layout.strides)
    return tensor


def allocate(layout: Layout, *, computed: bool = False) -> torch.Tensor:
    """A zeroed device tensor. `computed`: it is the result of an op on phantoms."""
    nbytes, dtype = layout.nbytes, layout.dtype
    large = nbytes >= _LARGE_BYTES
    if dtype.is_floating_point or dtype.is_complex:
        phantom = len(layout.shape) >= 2 or large
    else:  # KV caches are allocated as bytes
        phantom = large and (computed or dtype in (torch.int8, torch.uint8))
    if phantom and phantoms:
        return _tensor(Backing(nbytes, None), layout)
    store = Backing(nbytes, torch.from_numpy(lazy_zeros(max(nbytes, 1))).untyped_storage())
    store.untouched, store.made_up = True, computed
    return _tensor(store, layout)


def empty(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return allocate(Layout.contiguous(shape, dtype))


def adopt(tensor: torch.Tensor, *, made_up: bool = False) -> torch.Tensor:
    """A device tensor over a host tensor's memory."""
    storage = tensor.untyped_storage()
    store = Backing(storage.nbytes(), storage)
    store.made_up = made_up
    return _tensor(store, Layout.of(tensor))


def assign(tensor: torch.Tensor, source: torch.Tensor) -> None:
    """Point `tensor` at `source`'s storage."""
    _set_storage(_CPU_KEYS, tensor, source.untyped_storage(), source.storage_offset(), source.shape, source.stride())


def meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=META)


def host(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory as a CPU tensor. A phantom reads as zeros."""
    store = backing(tensor)
    if store is None:
        return tensor
    if store.host is None:
        return _zeros((), dtype=tensor.dtype, device=CPU).expand(tensor.shape)
    store.untouched = False
    view = _empty(0, dtype=tensor.dtype, device=CPU)
    return view.set_(store.host, tensor.storage_offset(), tensor.shape, tensor.stride())


def values(source: Any) -> NDArray[Any]:
    """Bookkeeping that a kernel reads."""
    if not isinstance(source, torch.Tensor):
        return np.asarray(source)
    if is_phantom(source):
        gap("an index that is computed from weights or activations")
    return host(source).numpy()


def cells(tensor: torch.Tensor, *, writing: bool = False) -> NDArray[np.uint8]:
    """The tensor's shape, with its last dimension counted in granules. For a phantom this is a view."""
    granule, itemsize, store = granule_bytes(), tensor.element_size(), backing(tensor)
    *outer, last = tensor.shape or (1,)
    shape = (*outer, last * itemsize // granule)
    strides = [stride * itemsize if size > 1 else 0 for size, stride in zip(outer, tensor.stride(), strict=False)]
    offset = tensor.storage_offset() * itemsize
    if last * itemsize % granule:
        gap(f"an op that splits KV into pieces of under {granule} bytes")
    if store is None or store.host is not None:
        return _pack(host(tensor).contiguous().view(torch.uint8).numpy())
    if store.cells is None and not writing:
        return np.zeros(shape, np.uint8)
    if tensor.stride(-1) != 1 or any(extent % granule for extent in (offset, *strides)):
        gap(f"an op that splits KV into pieces of under {granule} bytes")
    if not math.prod(shape):
        return np.zeros(shape, np.uint8)
    scaled = (*(stride // granule for stride in strides), 1)
    return np.ndarray(shape, np.uint8, store.ensure_cells(), offset // granule, scaled)


def store_cells(tensor: torch.Tensor, new: NDArray[np.uint8]) -> None:
    global kv_on_host
    if is_phantom(tensor):
        cells(tensor, writing=True)[...] = new
    else:
        kv_on_host = True
        host(tensor).copy_(torch.from_numpy(new.repeat(granule_bytes(), axis=-1)).view(tensor.dtype))


def looks_like_kv(tensor: torch.Tensor) -> bool:
    """Whether real memory holds granules. Another process may have put them there, through a file or a socket."""
    if not tensor.dim() or tensor.shape[-1] * tensor.element_size() % granule_bytes() or is_phantom(tensor):
        return False
    granules = host(tensor).contiguous().view(torch.uint8).numpy().reshape(-1, granule_bytes())
    if not all((part == part[:, :1]).all() for part in (granules[:64], granules)):
        return False
    # Zeros, and images of flat colours, get this far. One hash alone has four bytes.
    return len(np.unique(granules[:, 0])) >= (2 if kv_on_host else 4)


def _pack(raw: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return raw[..., :: granule_bytes()].copy()


# Access by address, as Mooncake has it. A string in place of the answer names a gap.


def read_memory(spans: Sequence[Span]) -> list[bytes | None] | str:
    try:
        views = _Mapper().map(spans)
    except Unmodelled as error:
        return error.what
    return [None if view is None else view[:, 0].tobytes() for view in views]


def write_memory(pieces: Sequence[tuple[int, bytes]]) -> bool | str:
    global kv_on_host
    try:
        views = _Mapper().map([(address, len(data) * granule_bytes()) for address, data in pieces])
    except Unmodelled as error:
        return error.what
    for view, (address, data) in zip(views, pieces, strict=True):
        if view is None:
            return False
        view[:] = np.frombuffer(data, np.uint8)[:, None]
        kv_on_host |= address < PHANTOM_BASE
    return True


class _Mapper:
    """Finds the memory at an address, with a row for each granule."""

    def __init__(self) -> None:
        self._recent: list[Backing] = []
        self._mapped: list[tuple[int, int]] | None = None

    def map(self, spans: Sequence[Span]) -> list[NDArray[np.uint8] | None]:
        granule = granule_bytes()
        if any(length % granule or (address >= PHANTOM_BASE and address % granule) for address, length in spans):
            gap(f"a transfer that splits KV into pieces of under {granule} bytes")
        return [self._phantom(*span) if span[0] >= PHANTOM_BASE else self._real(*span) for span in spans]

    def _phantom(self, address: int, length: int) -> NDArray[np.uint8] | None:
        for stores in (self._recent, _phantoms.values()):
            for store in stores:
                if store.address <= address and address + length <= store.address + store.nbytes:
                    if store not in self._recent:
                        self._recent.append(store)
                    start = (address - store.address) // granule_bytes()
                    return store.ensure_cells()[start : start + length // granule_bytes(), None]
        return None

    def _real(self, address: int, length: int) -> NDArray[np.uint8] | None:
        if self._mapped is None:
            with open("/proc/self/maps") as lines:
                ranges = [line.split()[0].split("-") for line in lines if line.split()[1].startswith("rw")]
            self._mapped = [(int(start, 16), int(end, 16)) for start, end in ranges]
        reached = address
        for start, end in self._mapped:
            reached = end if start <= reached < end else reached
        if not length or reached < address + length:
            return None
        raw = memoryview((ctypes.c_char * length).from_address(address))
        return np.frombuffer(raw, np.uint8).reshape(-1, granule_bytes())
