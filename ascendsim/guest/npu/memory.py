"""A device tensor is a plain `torch.Tensor` over one of two kinds of storage.

A *real* one is host memory, and holds the runner's bookkeeping: token ids, positions, block tables.

A *phantom* (weights, activations, the KV cache) has a size and an address, and no bytes. Once KV is written to it,
it gets *cells*: one byte for each granule of 32. Cells have the tensor's own layout at a smaller scale, so views
need no handling at all, and a transfer by address is a copy of cells. In real memory a granule is its cell, repeated.
"""

import ctypes
import functools
import math
import operator
import traceback
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu.allocator import LARGE_BYTES, Backing, lazy_zeros
from ascendsim.guest.npu.device import npu

CPU, META = torch.device("cpu"), torch.device("meta")
_MODELS_TABLE_BYTES = 32 << 20  # A model's own table of this size holds results, such as an indexer's top-k.
_DLPACK_DEVICE_ID = 12  # its offset in a DLTensor: after the data pointer and the device type
_CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
_alias = torch.ops.aten.as_strided.default.redispatch
_device = functools.cache(torch.device)
_empty, _zeros = torch.empty, torch.zeros


def granule_bytes() -> int:
    return run_spec().granule_bytes


def device() -> torch.device:
    return _device("npu", npu.index)


def backing(tensor: torch.Tensor) -> Backing | None:
    return None if tensor.is_cpu or tensor.is_meta else getattr(tensor.untyped_storage(), "_backing", None)


def is_phantom(tensor: torch.Tensor) -> bool:
    found = backing(tensor)
    return found is not None and found.host is None


def is_made_up(tensor: torch.Tensor) -> bool:
    found = backing(tensor)
    return found is not None and found.made_up


def holds_kv(tensor: torch.Tensor) -> bool:
    """Return whether an op must treat the tensor as KV. Inside a model or a drafter, it is like any other phantom."""
    found = backing(tensor)
    return found is not None and found.cells is not None and npu.scope == "runner"


def is_cache(tensor: torch.Tensor) -> bool:
    found = backing(tensor)
    return found is not None and found.is_cache


def mark_as_cache(tensor: torch.Tensor) -> None:
    if store := backing(tensor):
        store.is_cache = True
        store.ensure_cells()


def note_cache_op(tensors: Iterable[torch.Tensor]) -> None:
    """Tell the ledger if a model's op has a KV cache among its operands."""
    if npu.scope != "runner" and any(map(is_cache, tensors)):
        npu.queue.launch(lambda: npu.on_cache_op())


def note_cache_use(tensors: Iterable[torch.Tensor], *, may_write: bool) -> None:
    """Tell the ledger which KV caches a model's op reads, or may write."""
    if npu.scope != "runner" and (caches := list(filter(is_cache, tensors))):
        npu.queue.launch(lambda: npu.on_cache_use(caches, may_write))


def mark_made_up(tensor: torch.Tensor, made_up: bool = True) -> None:
    if store := backing(tensor):
        store.made_up = made_up
        npu.has_made_up_values |= made_up


@functools.cache
def _blank(dtype: torch.dtype, index: int, in_inference_mode: bool) -> torch.Tensor:
    """Return an empty tensor on that device.

    torch's Python backend makes them on device 0 only; DLPack can name any. An alias of a tensor from inference mode
    is an inference tensor too, so each mode has its own.
    """
    capsule = torch.to_dlpack(torch._C._acc.create_empty_tensor((0,), torch.uint8))
    open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(address + _DLPACK_DEVICE_ID).value = index
    return torch.ops.aten.view.dtype.redispatch(_CPU_KEYS, torch.from_dlpack(capsule), dtype)


class Layout(NamedTuple):
    """A layout is all that describes a tensor, apart from its values."""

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


def _storage(store: Backing) -> Any:
    storage = torch._C._construct_storage_from_data_pointer(store.address, device(), store.nbytes)
    storage._backing = store
    return storage


def cloned(store: Backing) -> Any:
    """Return a device storage with a copy of the memory. `copy.deepcopy` of a tensor asks for one."""
    if store.cells is not None:
        unsupported("a copy of a whole storage that holds KV")
    if store.host is None:
        return _storage(npu.allocator.phantom(store.nbytes))
    copy = npu.allocator.real(store.nbytes, store.host.clone())
    copy.made_up = store.made_up
    return _storage(copy)


def start_of(storage: Any, key: Any) -> Any:
    """Return a slice of a device storage. It shares the memory."""
    if not isinstance(key, slice) or key.start or key.step:
        unsupported("a part of a device's storage that is not its start")
    part = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), device(), key.indices(len(storage))[1])
    part._backing = storage._backing
    return part


def _tensor(store: Backing, layout: Layout) -> torch.Tensor:
    storage = _storage(store)
    npu.has_made_up_values |= store.made_up
    if npu.watches_launches:
        store.shadow = npu.races.allocated(store.nbytes)
    if npu.index:
        tensor = _alias(_CPU_KEYS, _blank(layout.dtype, npu.index, torch.is_inference_mode_enabled()), (0,), (1,))
    else:
        tensor = torch._C._acc.create_empty_tensor((0,), layout.dtype)
    _set_storage(_CPU_KEYS, tensor, storage, layout.offset, layout.shape, layout.strides)
    return tensor


def allocate(layout: Layout, *, computed: bool = False) -> torch.Tensor:
    """Return a zeroed device tensor. `computed` says that it is the result of an op on phantoms."""
    nbytes, dtype = layout.nbytes, layout.dtype
    large = nbytes >= LARGE_BYTES
    if dtype.is_floating_point or dtype.is_complex:
        phantom = len(layout.shape) >= 2 or large
    else:  # KV caches are allocated as bytes. A step's own table of flags is bookkeeping.
        is_table = len(layout.shape) == 2 and npu.timeline.stepping and npu.scope == "runner"
        phantom = large and (computed or (dtype in (torch.int8, torch.uint8) and not is_table))
        phantom |= nbytes >= _MODELS_TABLE_BYTES and npu.loading_weights and _is_building_a_model()
    if phantom and npu.allocator.use_phantoms:
        return _tensor(npu.allocator.phantom(nbytes), layout)
    store = npu.allocator.real(nbytes, torch.from_numpy(lazy_zeros(max(nbytes, 1))).untyped_storage())
    store.untouched, store.made_up = True, computed
    return _tensor(store, layout)


def _is_building_a_model() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "__init__")
    return any(isinstance(frame.f_locals.get("self"), torch.nn.Module) for frame in frames)


def on_the_host(layout: Layout) -> torch.Tensor:
    """Return a phantom that stands for host memory, and so takes none of the device's."""
    before, npu.allocator.in_graph_pool = npu.allocator.in_graph_pool, True
    store = npu.allocator.phantom(layout.nbytes)
    npu.allocator.in_graph_pool = before
    return _tensor(store, layout)


def empty(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return allocate(Layout.contiguous(shape, dtype))


def adopt(tensor: torch.Tensor, *, made_up: bool = False) -> torch.Tensor:
    """Return a device tensor over a host tensor's memory."""
    storage = tensor.untyped_storage()
    store = npu.allocator.real(storage.nbytes(), storage)
    store.made_up = made_up
    return _tensor(store, Layout.of(tensor))


def assign(tensor: torch.Tensor, source: torch.Tensor) -> None:
    """Point `tensor` at `source`'s storage."""
    _set_storage(_CPU_KEYS, tensor, source.untyped_storage(), source.storage_offset(), source.shape, source.stride())


def meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=META)


def host(tensor: torch.Tensor) -> torch.Tensor:
    """Return the same memory as a CPU tensor. A phantom reads as zeros."""
    store = backing(tensor)
    if store is None:
        return tensor
    if store.host is None:
        return _zeros((), dtype=tensor.dtype, device=CPU).expand(tensor.shape)
    store.untouched = False
    view = _empty(0, dtype=tensor.dtype, device=CPU)
    return view.set_(store.host, tensor.storage_offset(), tensor.shape, tensor.stride())


def host_storage(tensor: torch.Tensor) -> Any:
    """Return the CPU storage of a tensor that is no phantom."""
    store = backing(tensor)
    if store is None:
        return tensor.untyped_storage()
    store.untouched = False
    return store.host


def scratch_copy(tensor: torch.Tensor) -> torch.Tensor:
    """Return a CPU copy that an op may overwrite. The copy of a phantom is zeros, which cost no memory until used."""
    if not is_phantom(tensor):
        return host(tensor).clone()
    return (
        torch.from_numpy(lazy_zeros(tensor.nbytes or tensor.element_size()))
        .view(tensor.dtype)[: tensor.numel()]
        .view(tensor.shape)
    )


def raw_bytes(tensor: torch.Tensor) -> bytes:
    """Return the values as bytes. `contiguous` would not do, because it keeps any stride for a single element."""
    return host(tensor).clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8).numpy().tobytes()


def values(source: Any) -> NDArray[Any]:
    """Return the values of a bookkeeping tensor, for a kernel to read."""
    if not isinstance(source, torch.Tensor):
        return np.asarray(source)
    if is_phantom(source):
        unsupported("an index that is computed from weights or activations")
    return host(source).numpy()


def cells(tensor: torch.Tensor, *, writing: bool = False, by_row: bool = False) -> NDArray[np.uint8]:
    """Return the tensor's cells.

    They have its shape, with the last dimension counted in granules. A phantom gives a view, and all of that counts as
    written. With `by_row`, the caller names the rows that it writes to `mark_rows` instead.
    """
    granule, itemsize, store = granule_bytes(), tensor.element_size(), backing(tensor)
    *outer, last = tensor.shape or (1,)
    shape = (*outer, last * itemsize // granule)
    strides = [stride * itemsize if size > 1 else 0 for size, stride in zip(outer, tensor.stride(), strict=False)]
    offset = tensor.storage_offset() * itemsize
    if last * itemsize % granule:
        unsupported(f"an op that splits KV into pieces of under {granule} bytes")
    if store is None or store.host is not None:
        return _pack(host(tensor).contiguous().view(torch.uint8).numpy())
    if store.cells is None and not writing:
        return np.zeros(shape, np.uint8)
    if tensor.stride(-1) != 1 or any(extent % granule for extent in (offset, *strides)):
        unsupported(f"an op that splits KV into pieces of under {granule} bytes")
    if not math.prod(shape):
        return np.zeros(shape, np.uint8)
    scaled = (*(stride // granule for stride in strides), 1)
    view = np.ndarray(shape, np.uint8, store.ensure_cells(), offset // granule, scaled)
    if not by_row:
        store.mark_written(offset // granule, _extent(shape, scaled))
    return view


def fits_granules(tensor: torch.Tensor) -> bool:
    """Return whether each row of the tensor consists of whole granules."""
    strides = (stride for size, stride in zip(tensor.shape[:-1], tensor.stride(), strict=False) if size > 1)
    extents = tensor.shape[-1], tensor.storage_offset(), *strides
    return tensor.stride(-1) == 1 and not any(extent * tensor.element_size() % granule_bytes() for extent in extents)


def address_of(view: NDArray[np.uint8], tensor: torch.Tensor) -> int:
    """Return the device address of the first cell of `view`, which is a part of the tensor's cells."""
    store = backing(tensor)
    assert store is not None
    return store.address + (view.ctypes.data - store.ensure_cells().ctypes.data) * granule_bytes()


def mark_rows(tensor: torch.Tensor, view: NDArray[np.uint8], rows: Iterable[int]) -> None:
    """Note that these rows of `view`, which is `cells(tensor, by_row=True)`, are written."""
    store, start = backing(tensor), tensor.storage_offset() * tensor.element_size() // granule_bytes()
    assert store is not None
    extent = _extent(view.shape[1:], view.strides[1:])
    for row in rows:
        store.mark_written(start + row * view.strides[0], extent)


def _extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    return sum(map(operator.mul, shape, strides)) - sum(strides) + 1


def store_cells(tensor: torch.Tensor, new: NDArray[np.uint8]) -> None:
    if is_phantom(tensor):
        cells(tensor, writing=True)[...] = new
    else:
        npu.allocator.kv_on_host = True
        host(tensor).copy_(torch.from_numpy(new.repeat(granule_bytes(), axis=-1)).view(tensor.dtype))


def looks_like_kv(tensor: torch.Tensor) -> bool:
    """Return whether real memory holds granules.

    Another process may have put them there, through a file or a socket.
    """
    if not tensor.dim() or tensor.shape[-1] * tensor.element_size() % granule_bytes() or is_phantom(tensor):
        return False
    granules = host(tensor).contiguous().view(torch.uint8).numpy().reshape(-1, granule_bytes())
    if not all((part == part[:, :1]).all() for part in (granules[:64], granules)):
        return False
    # Zeros, and images of flat colours, get this far. One hash alone has four bytes.
    return len(np.unique(granules[:, 0])) >= (2 if npu.allocator.kv_on_host else 4)


def _pack(raw: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return raw[..., :: granule_bytes()].copy()
