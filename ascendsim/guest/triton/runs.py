"""Most loads and stores reach a run of neighbouring elements. This module keeps such a run whole, which is far quicker.

That works for `pointer + start + arange` under a mask `start + arange < end`. Any other use spells the elements out.
"""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from ascendsim.guest.npu.memory import granule_bytes
from ascendsim.guest.triton import elements, kv_cells, programs, raw_memory
from ascendsim.guest.triton.values import Block, DivergenceError, Pointer, Sink, block, is_column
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
        if is_column(self.first):
            programs.make_room(self.length)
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
        self.count = max(0, min(count, length)) if type(count) is int else np.minimum(np.maximum(count, 0), length)
        self.length = length

    def elements(self) -> Block:
        if is_column(self.count):
            programs.make_room(self.length)
        return block(np.arange(self.length) < self.count)


class Runs(Pointer):
    """This pointer has a run of neighbouring elements for each program."""

    def __init__(self, first: Pointer, length: int) -> None:
        self.first, self.length, self.element, self.span = first, length, first.element, first.span

    @property
    def addresses(self) -> Any:
        if is_column(self.first.addresses):
            programs.make_room(self.length)
        return (self.first + np.arange(self.length)).addresses


class _LoadedCells(_Unwritten):
    """This block was loaded from whole granules of KV. Each granule reads as its cell, repeated."""

    def __init__(self, cells: NDArray[np.uint8], source: Runs, other: Any) -> None:
        self.cells, self.source, self._other = cells, source, other  # With several programs, each has a row of cells.

    def elements(self) -> Block:
        values = self.cells.repeat(granule_bytes(), axis=-1).view(self.source.element)
        return _padded(values, self.source.length, self._other)


def _is_one_per_program(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "i" and value.shape[-1:] in ((), (1,))
    return type(value) is int


def _numbers(value: Any) -> Any:
    return np.asarray(value, np.int64) if getattr(value, "ndim", 0) else int(value)


def _count_of(pointer: Any, mask: Any) -> Any:
    """Return how many neighbouring elements each program reaches, or None if they are not a run."""
    if not isinstance(pointer, Runs) or not (programs.are_together() or type(pointer.first.addresses) is int):
        return None
    if mask is None:
        return pointer.length
    is_prefix = isinstance(mask, Prefix) and mask.length == pointer.length
    return mask.count if is_prefix and (programs.are_together() or type(mask.count) is int) else None


def _common(count: Any) -> int | None:
    """Return the count, if all programs have the same."""
    if type(count) is int or count is None:
        return count
    return int(count.flat[0]) if count.min() == count.max() else None


def _bounds(pointer: Runs, count: int) -> tuple[int, int]:
    """Return the lowest address of the runs, and the end of the highest."""
    starts, nbytes = pointer.first.addresses, count * pointer.element.itemsize
    return (starts, starts + nbytes) if type(starts) is int else (int(starts.min()), int(starts.max()) + nbytes)


def _is_kv(pointer: Runs, count: int) -> bool:
    """Return whether the runs are whole granules of KV."""
    granule, starts = granule_bytes(), pointer.first.addresses
    if not kv_cells.is_moving_kv() or np.min(starts) < PHANTOM_BASE:
        return False
    return not (count * pointer.element.itemsize % granule or np.any(starts % granule))


def _padded(values: NDArray[Any], length: int, other: Any) -> Block:
    if values.shape[-1] == length:
        return values.view(Block)
    if values.ndim > 1:
        programs.make_room(length)
    result = np.empty((*values.shape[:-1], length), values.dtype)
    result[...] = 0 if other is None else other
    result[..., : values.shape[-1]] = values
    return result.view(Block)


def _real_runs(pointer: Runs, count: int, *, writing: bool) -> Any:
    """Note a load or store of real memory. Return a view of one program's run, or the addresses of several."""
    starts, size = pointer.first.addresses, pointer.element.itemsize
    raw_memory.touched.append((pointer.span, writing, starts, count * size))
    if type(starts) is int:
        return raw_memory.run_at(starts, count, pointer.element)
    return starts + np.arange(0, count * size, size)


def load(pointer: Any, mask: Any = None, other: Any = None, **options: Any) -> Any:
    if isinstance(pointer, Sink):
        return pointer
    counts = None if np.ndim(other) else _count_of(pointer, mask)
    count = _common(counts)
    if count == 0:
        return _padded(np.empty(0, pointer.element), pointer.length, other)
    if count:
        is_single = type(pointer.first.addresses) is int
        if elements.is_inside(pointer, *_bounds(pointer, count)):
            runs = _real_runs(pointer, count, writing=False)
            return _padded(runs.copy() if is_single else raw_memory.read(runs, pointer.element), pointer.length, other)
        if _is_kv(pointer, count):
            return _LoadedCells(_read_cells(pointer, count), pointer, other)
    elif is_column(counts) and programs.are_together() and np.min(pointer.first.addresses) >= PHANTOM_BASE:
        raise DivergenceError(
            np.asarray(counts).ravel()
        )  # Runs of KV are long, so each length gets a group of its own.
    return elements.load(pointer, mask, other)


def _read_cells(pointer: Runs, count: int) -> NDArray[np.uint8]:
    starts, nbytes = pointer.first.addresses, count * pointer.element.itemsize
    if type(starts) is int:
        return kv_cells.between(starts, starts + nbytes, writing=False).copy()
    runs = raw_memory.read_runs(kv_cells.of_runs(starts.ravel(), nbytes, writing=False), nbytes // granule_bytes())
    return runs.view(np.uint8).reshape(len(runs), -1)


def store(pointer: Any, value: Any, mask: Any = None, **options: Any) -> None:
    counts = _count_of(pointer, mask)
    count = _common(counts)
    if count == 0:
        return
    if count and _is_copy_of_cells(value, pointer, count):
        _write_cells(pointer, count, value.cells)
    elif count and elements.is_inside(pointer, *_bounds(pointer, count)) and _fits(value, pointer):
        values = np.asarray(value)
        values = (values[..., :count] if values.ndim else values).astype(pointer.element)
        runs = _real_runs(pointer, count, writing=True)
        if type(pointer.first.addresses) is int:
            raw_memory.assign(runs, slice(None), values)
        else:
            raw_memory.write(runs, pointer.element, values)
    elif counts is not None and np.min(pointer.first.addresses) >= PHANTOM_BASE and not np.any(value):
        _store_zeros(pointer, counts)
    else:
        elements.store(pointer, value, mask)


def _fits(value: Any, pointer: Runs) -> bool:
    """Return whether the value has no more dimensions than the runs."""
    return np.ndim(value) <= max(1, np.ndim(pointer.first.addresses))


def _is_copy_of_cells(value: Any, pointer: Runs, count: int) -> bool:
    if not isinstance(value, _LoadedCells) or value.source.element != pointer.element or not _is_kv(pointer, count):
        return False
    granules = count * pointer.element.itemsize // granule_bytes()
    return value.cells.shape == (*np.shape(pointer.first.addresses)[:1], granules)


def _write_cells(pointer: Runs, count: int, cells: NDArray[np.uint8]) -> None:
    starts, nbytes = pointer.first.addresses, count * pointer.element.itemsize
    if type(starts) is int:
        raw_memory.assign(kv_cells.between(starts, starts + nbytes, writing=True), slice(None), cells)
    else:
        run = np.dtype((np.void, cells.shape[1]))
        raw_memory.write(kv_cells.of_runs(starts.ravel(), nbytes, writing=True), run, cells.view(run).ravel())


def _store_zeros(pointer: Runs, counts: Any) -> None:
    """Store zeros into phantoms. Runs that follow each other are stored as one."""
    starts, counts = np.broadcast_arrays(pointer.first.addresses, counts)
    starts, ends = starts[counts > 0], (starts + counts * pointer.element.itemsize)[counts > 0]
    breaks = starts[1:] != ends[:-1]
    kv_cells.zero(starts[np.r_[True, breaks]], ends[np.r_[breaks, True]])
