"""A kernel that zeroes or copies KV blocks moves millions of elements. This module keeps them as runs, not one by one.

That works for `pointer + start + arange` under a mask `start + arange < end`. Any other use spells the elements out.
"""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from ascendsim.guest.npu.memory import granule_bytes
from ascendsim.guest.triton import pointers
from ascendsim.guest.triton.pointers import Block, Pointer, Sink, block
from ascendsim.protocol.messages import PHANTOM_BASE

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


class _Unwritten(NDArrayOperatorsMixin):
    """This is a block whose elements are worked out only if something asks for them."""

    def elements(self) -> Block:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(self.elements(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        options.pop("out", None)  # A block is immutable, so `+=` makes a new one.
        operands = [each.elements() if isinstance(each, _Unwritten) else each for each in inputs]
        return getattr(ufunc, method)(*operands, **options)

    def __getitem__(self, index: Any) -> Any:
        return self.elements()[index]

    def __bool__(self) -> bool:
        return bool(self.elements())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.elements(), name)


class Ramp(_Unwritten):
    """A ramp counts up by one from `first`. That is a number, or a column with a number for each program."""

    counts_up = True

    def __init__(self, first: Any, length: int, element: np.dtype[Any] = _INT32) -> None:
        self.first, self.length, self.element = first, length, element

    def elements(self) -> Block:
        return block(self.first + np.arange(self.length), self.element)

    def to(self, dtype: Any, **options: Any) -> Any:
        if dtype is np.int64 and not options:
            return Ramp(self.first, self.length, _INT64)
        return self.elements().to(dtype, **options)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Sink):
            return other
        if isinstance(other, Pointer):
            is_single = not isinstance(other, Runs) and _is_one_per_program(other.addresses)
            return Runs(other + self.first, self.length) if is_single else other + self.elements()
        if not _is_one_per_program(other):
            return self.elements() + other
        element = self.element if type(other) is int else np.promote_types(self.element, np.asarray(other).dtype)
        first = self.first + _numbers(other)
        largest = abs(first) if type(first) is int else int(np.abs(first).max())
        if largest + self.length >> 8 * element.itemsize - 1:  # The elements wrap around.
            return self.elements() + other
        return Ramp(first, self.length, element)

    __radd__ = __iadd__ = __add__

    def __lt__(self, other: Any) -> Any:
        if _is_one_per_program(other):
            return Prefix(_numbers(other) - self.first, self.length)
        return self.elements() < other

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.add and method == "__call__":
            return self + inputs[inputs[0] is self]
        return super().__array_ufunc__(ufunc, method, *inputs, **options)


class Prefix(_Unwritten):
    """A prefix is a mask that is true for the first `count` elements of each program."""

    def __init__(self, count: Any, length: int) -> None:
        self.count = max(0, min(count, length)) if type(count) is int else np.clip(count, 0, length)
        self.length = length

    def elements(self) -> Block:
        return block(np.arange(self.length) < self.count)


class Runs(Pointer):
    """This pointer has a run of neighbouring elements for each program."""

    def __init__(self, first: Pointer, length: int) -> None:
        self.first, self.length, self.element, self.span = first, length, first.element, first.span

    @property
    def addresses(self) -> Any:  # type: ignore[override]
        return (self.first + np.arange(self.length)).addresses


class _LoadedCells(_Unwritten):
    """This block was loaded from whole granules of KV. Each granule reads as its cell, repeated."""

    def __init__(self, cells: NDArray[np.uint8], source: Runs, other: Any) -> None:
        self.cells, self.source, self._other = cells, source, other

    def elements(self) -> Block:
        return _padded(self.cells.repeat(granule_bytes()).view(self.source.element), self.source.length, self._other)


def _is_one_per_program(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "i" and value.shape[-1:] in ((), (1,))
    return type(value) is int


def _numbers(value: Any) -> Any:
    return np.asarray(value, np.int64) if getattr(value, "ndim", 0) else int(value)


def _single_run(pointer: Pointer | Sink, mask: Any) -> range | None:
    """Return the addresses of the bytes that one program reaches, if they are neighbours inside their tensor."""
    if not isinstance(pointer, Runs) or type(start := pointer.first.addresses) is not int:
        return None
    if mask is None:
        count = pointer.length
    elif isinstance(mask, Prefix) and type(mask.count) is int and mask.length == pointer.length:
        count = mask.count
    else:
        return None
    run, span = range(start, start + count * pointer.element.itemsize), pointer.span
    is_inside = span is None or (span.start <= run.start and run.stop <= span.stop)
    return run if is_inside or not run else None


def _is_whole_granules(run: range) -> bool:
    return pointers.is_moving_kv() and not (run.start % granule_bytes() or run.stop % granule_bytes())


def _padded(values: NDArray[Any], length: int, other: Any) -> Block:
    result = np.empty(length, values.dtype)
    result[...] = 0 if other is None else other
    result[: len(values)] = values
    return result.view(Block)


def load(pointer: Any, mask: Any = None, other: Any = None, **options: Any) -> Any:
    run = _single_run(pointer, mask)
    if run is not None and (not run or run.start < PHANTOM_BASE):
        return _padded(pointers.real_run(pointer, run, writing=False), pointer.length, other)
    if run and _is_whole_granules(run):
        return _LoadedCells(pointers.cells(run.start, run.stop, writing=False).copy(), pointer, other)
    return pointers.load(pointer, mask, other)


def store(pointer: Any, value: Any, mask: Any = None, **options: Any) -> None:
    run = _single_run(pointer, mask)
    if run is not None and (not run or run.start < PHANTOM_BASE) and np.shape(value) in ((), (pointer.length,)):
        elements = pointers.real_run(pointer, run, writing=True)
        elements[:] = np.broadcast_to(value, pointer.length)[: len(elements)]
    elif run and _is_copy_of_cells(value, pointer, run):
        pointers.cells(run.start, run.stop, writing=True)[:] = value.cells
    elif isinstance(pointer, Runs) and isinstance(mask, Prefix | None) and not np.any(value):
        _store_zeros(pointer, value, mask)
    else:
        pointers.store(pointer, value, mask)


def _is_copy_of_cells(value: Any, pointer: Runs, run: range) -> bool:
    if not isinstance(value, _LoadedCells) or run.start < PHANTOM_BASE or not _is_whole_granules(run):
        return False
    return value.source.element == pointer.element and len(value.cells) * granule_bytes() == len(run)


def _store_zeros(pointer: Runs, zeros: Any, mask: Prefix | None) -> None:
    """Store zeros. Runs that follow each other in phantoms are stored as one."""
    starts, counts = np.broadcast_arrays(pointer.first.addresses, pointer.length if mask is None else mask.count)
    starts, ends = starts[counts > 0], (starts + counts * pointer.element.itemsize)[counts > 0]
    if not len(starts) or starts.min() < PHANTOM_BASE:
        pointers.store(pointer, zeros, mask)
        return
    breaks = starts[1:] != ends[:-1]
    for start, end in zip(starts[np.r_[True, breaks]].tolist(), ends[np.r_[breaks, True]].tolist(), strict=True):
        pointers.zero_phantom(start, end)
