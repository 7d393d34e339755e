"""A kernel that zeroes KV blocks stores millions of elements. This module keeps them as runs, not one by one.

That works for `pointer + start + arange` under a mask `start + arange < end`. Any other use spells the elements out.
"""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from ascendsim.guest.npu import triton_memory
from ascendsim.guest.npu.triton_memory import Block, Pointer, Sink, block
from ascendsim.protocol import PHANTOM_BASE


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

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.elements(), name)


class Ramp(_Unwritten):
    """A ramp counts up by one from `first`, which has one value for each program."""

    counts_up = True

    def __init__(self, first: Any, length: int) -> None:
        self.first, self.length = np.asarray(first), length

    def elements(self) -> Block:
        return block(self.first + np.arange(self.length, dtype=self.first.dtype))

    def to(self, dtype: Any, **options: Any) -> Any:
        is_exact = dtype is np.int64 and not options and self._cannot_overflow
        return Ramp(self.first.astype(dtype), self.length) if is_exact else self.elements().to(dtype, **options)

    @property
    def _cannot_overflow(self) -> bool:
        return int(self.first.max()) + self.length <= np.iinfo(self.first.dtype).max

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Pointer) and _is_one_per_program(other.addresses) and self._cannot_overflow:
            return Runs(other + self.first, self.length)
        return other + self.elements() if isinstance(other, Pointer) else super().__add__(other)

    def __radd__(self, other: Any) -> Any:
        return self + other

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        others = [each for each in inputs if each is not self]
        if method == "__call__" and len(others) == 1 and _is_one_per_program(others[0]) and self._cannot_overflow:
            if ufunc is np.add:
                return Ramp(self.first + others[0], self.length)
            if ufunc is np.less and inputs[0] is self:
                return Prefix(np.asarray(others[0], np.int64) - self.first, self.length)
        return super().__array_ufunc__(ufunc, method, *inputs, **options)


class Prefix(_Unwritten):
    """A prefix is a mask that is true for the first `count` elements of each program."""

    def __init__(self, count: NDArray[np.int64], length: int) -> None:
        self.count, self.length = np.clip(count, 0, length), length

    def elements(self) -> Block:
        return block(np.arange(self.length) < self.count)


class Runs(Pointer):
    """This pointer has a run of neighbouring elements for each program."""

    def __init__(self, first: Pointer, length: int) -> None:
        self.first, self.length, self.element, self.span = first, length, first.element, first.span

    @property
    def addresses(self) -> Any:  # type: ignore[override]
        return (self.first + np.arange(self.length)).addresses


def _is_one_per_program(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "i" and value.shape[-1:] in ((), (1,))
    return type(value) is int


def store(pointer: Pointer | Sink, value: Any, mask: Any = None, **options: Any) -> None:
    """Store a value. Zeros that go to phantoms in runs are stored run by run."""
    if not (isinstance(pointer, Runs) and isinstance(mask, Prefix | None)) or np.any(value):
        return triton_memory.store(pointer, value, mask)
    starts, counts = np.broadcast_arrays(pointer.first.addresses, pointer.length if mask is None else mask.count)
    starts, ends = starts[counts > 0], (starts + counts * pointer.element.itemsize)[counts > 0]
    if not len(starts) or starts.min() < PHANTOM_BASE:
        return triton_memory.store(pointer, value, mask)
    breaks = starts[1:] != ends[:-1]
    for start, end in zip(starts[np.r_[True, breaks]].tolist(), ends[np.r_[breaks, True]].tolist(), strict=True):
        triton_memory.zero_phantom(start, end)
    return None
