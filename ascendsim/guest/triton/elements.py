"""This module loads and stores through any pointer, element by element. `runs.py` has the quick cases."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu.memory import granule_bytes
from ascendsim.guest.triton import kv_cells, programs, raw_memory
from ascendsim.guest.triton.kv_cells import OutOfBoundsError
from ascendsim.guest.triton.values import Block, Pointer, Sink, block
from ascendsim.protocol.messages import PHANTOM_BASE


def _masked(pointer: Pointer, mask: Any, *others: Any) -> Any:
    return np.broadcast_arrays(pointer.addresses, np.asarray(True if mask is None else mask, bool), *others)


def is_inside(pointer: Pointer, low: int, end: int) -> bool:
    """Return whether these addresses are real memory, and inside the pointer's tensor if it has one."""
    span = pointer.span
    return 0 < low < end <= PHANTOM_BASE if span is None else span.start <= low and end <= span.stop


def _are_inside(pointer: Pointer, addresses: Any) -> bool:
    if type(addresses) is int:
        return is_inside(pointer, addresses, addresses + pointer.element.itemsize)
    return is_inside(pointer, int(addresses.min()), int(addresses.max()) + pointer.element.itemsize)


def _note(pointer: Pointer, addresses: Any, *, writing: bool) -> None:
    raw_memory.touched.append((pointer.span, writing, addresses, pointer.element.itemsize))


def load(pointer: Pointer, mask: Any = None, other: Any = None) -> Block:
    """Load values. Kernels read past a tensor and then discard the result, so what lies outside reads as `other`."""
    span, element, addresses = pointer.span, pointer.element, pointer.addresses
    if mask is None and _are_inside(pointer, addresses):
        _note(pointer, addresses, writing=False)
        return block(raw_memory.read(addresses, element))
    addresses, wanted = _masked(pointer, mask)
    if span is not None:
        wanted = wanted & (span.start <= addresses) & (addresses <= span.stop - element.itemsize)
    result = np.empty(addresses.shape, element)
    result[...] = 0 if other is None else other
    if not (chosen := addresses[wanted]).size:
        return result.view(Block)
    if _are_inside(pointer, chosen):
        _note(pointer, chosen, writing=False)
        result[wanted] = raw_memory.read(chosen, element)
    else:
        result[wanted] = _loaded_cells(chosen, element)
    return result.view(Block)


def _loaded_cells(addresses: NDArray[Any], element: np.dtype[Any]) -> Any:
    """Read a phantom. A kernel that copies KV sees each granule as its cell, repeated."""
    low, granule = int(addresses.min()), granule_bytes()
    if low < PHANTOM_BASE:
        raise OutOfBoundsError
    if not kv_cells.is_moving_kv():
        return 0
    cells = kv_cells.between(low, int(addresses.max()) + element.itemsize, writing=False)
    return cells[addresses // granule - low // granule].repeat(element.itemsize).view(element)


def store(pointer: Pointer | Sink, value: Any, mask: Any = None) -> None:
    if isinstance(pointer, Sink):
        return
    addresses = pointer.addresses
    if mask is None and np.shape(value) in ((), np.shape(addresses)):
        values = np.asarray(value)
    else:
        addresses, wanted, values = _masked(pointer, mask, value)
        addresses, values = addresses[wanted], values[wanted]
    if not np.size(addresses):
        return
    if _are_inside(pointer, addresses):
        _note(pointer, addresses, writing=True)
        raw_memory.write(addresses, pointer.element, values.astype(pointer.element))
    elif pointer.span is not None:
        _store_inside(pointer, pointer.span, *np.broadcast_arrays(addresses, values))
    elif np.min(addresses) < PHANTOM_BASE:
        raise OutOfBoundsError
    elif kv_cells.is_moving_kv():
        addresses, values = np.broadcast_arrays(addresses, values)
        _store_cells(addresses.ravel(), values.ravel(), pointer.element)


def _store_inside(pointer: Pointer, span: range, addresses: NDArray[Any], values: NDArray[Any]) -> None:
    """Note a store that leaves its tensor, and carry out the part that does not."""
    width = pointer.element.itemsize
    beyond = max(span.start - int(addresses.min()), int(addresses.max()) + width - span.stop)
    raw_memory.overruns.append((len(span), beyond))
    is_inside = (span.start <= addresses) & (addresses <= span.stop - width)
    store(Pointer(addresses, pointer.element, span), values, is_inside)


def _store_cells(addresses: NDArray[Any], values: NDArray[Any], element: np.dtype[Any]) -> None:
    """Write a phantom. The last element of each granule gives its cell."""
    steps = np.diff(addresses // granule_bytes(), append=0)
    last = np.flatnonzero(steps)
    new = values[last].astype(element).view(np.uint8)[:: element.itemsize]
    # Each run of granules may lie in another phantom.
    ends_of_runs = np.flatnonzero(steps[last] != 1) + 1
    for start, end in itertools.pairwise([0, *ends_of_runs.tolist()]):
        low, high = addresses[last[[start, end - 1]]].tolist()
        raw_memory.assign(kv_cells.between(low, high + 1, writing=True), slice(None), new[start:end])


def atomic(operation: np.ufunc) -> Callable[..., Block]:
    def apply(pointer: Pointer, val: Any, mask: Any = None, **options: Any) -> Block:
        programs.require_alone()
        before = load(pointer, mask)
        addresses, wanted, values = _masked(pointer, mask, val)
        if (chosen := addresses[wanted]).size:
            if chosen[0] >= PHANTOM_BASE:
                unsupported("an atomic Triton op on weights, activations or KV")
            if not _are_inside(pointer, chosen):
                raise OutOfBoundsError
            _note(pointer, chosen, writing=True)
            raw_memory.update(operation, chosen, pointer.element, values[wanted])
        return before

    return apply
