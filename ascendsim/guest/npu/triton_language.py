"""This module implements `triton.language` on NumPy, as far as vLLM's bookkeeping kernels use it."""

import builtins
import ctypes
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ascendsim.guest.instrument.placeholders import inert
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu.allocator import PHANTOM_BASE

_program = [0, 0, 0]
_grid = [1, 1, 1]


class Block(np.ndarray):
    """A block is a Triton value. It is immutable, and it stays a block when it has no dimensions."""

    def to(self, dtype: Any, bitcast: bool = False, **options: Any) -> Any:
        if isinstance(dtype, PointerType):
            return Pointer(int(self), dtype.element_ty)
        return self.view(dtype) if bitcast else self.astype(dtype)

    cast = to

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array).view(Block)


for _name in ("add", "sub", "mul", "and", "or", "xor", "floordiv", "mod", "lshift", "rshift", "truediv"):
    setattr(Block, f"__i{_name}__", getattr(np.ndarray, f"__{_name}__"))


def block(value: Any, dtype: Any = None) -> Block:
    return np.asarray(value, dtype).view(Block)


class PointerType:
    def __init__(self, element_ty: Any) -> None:
        self.element_ty = element_ty


class Pointer:
    """A pointer reaches real memory.

    `span` is its tensor's storage. An address that was loaded from memory has no span.
    """

    __array_ufunc__ = None

    def __init__(self, address: int, dtype: Any, offsets: Any = 0, span: range | None = None) -> None:
        self.address, self.element, self.span = address, np.dtype(dtype), span
        self.offsets = np.asarray(offsets, np.int64)

    def __add__(self, offsets: Any) -> "Pointer":
        return Pointer(self.address, self.element, self.offsets + np.asarray(offsets, np.int64), self.span)

    __radd__ = __add__

    def __sub__(self, offsets: Any) -> "Pointer":
        return self + -offsets

    def __getitem__(self, index: Any) -> "Pointer":
        return Pointer(self.address, self.element, self.offsets[index], self.span)

    @property
    def dtype(self) -> PointerType:
        return PointerType(self.element)

    type = dtype

    def to(self, kind: PointerType) -> "Pointer":
        return Pointer(self.address + int(self.offsets) * self.element.itemsize, kind.element_ty, 0, self.span)

    def reach(self, offsets: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the memory that these offsets span, and their places in that memory."""
        low, size = int(offsets.min()), self.element.itemsize
        start, length = self.address + low * size, (int(offsets.max()) - low + 1) * size
        if start >= PHANTOM_BASE:
            unsupported("a Triton kernel that reaches weights, activations or KV through a table of addresses")
        if self.span and not (start in self.span and start + length <= self.span.stop):
            raise OutOfBoundsError
        return np.frombuffer((ctypes.c_char * length).from_address(start), self.element), offsets - low


class OutOfBoundsError(Exception):
    pass


def _masked(pointer: Pointer, mask: Any, *others: Any) -> Any:
    return np.broadcast_arrays(pointer.offsets, np.asarray(True if mask is None else mask, bool), *others)


def load(pointer: Pointer, mask: Any = None, other: Any = None, **options: Any) -> Block:
    offsets, wanted = _masked(pointer, mask)
    result = np.empty(offsets.shape, pointer.element)
    result[...] = 0 if other is None else other
    if (chosen := offsets[wanted]).size:
        memory, places = pointer.reach(chosen)
        result[wanted] = memory[places]
    return result.view(Block)


def store(pointer: Pointer, value: Any, mask: Any = None, **options: Any) -> None:
    offsets, wanted, values = _masked(pointer, mask, value)
    if (chosen := offsets[wanted]).size:
        memory, places = pointer.reach(chosen)
        memory[places] = values[wanted]


def _atomic(operation: np.ufunc) -> Callable[..., Block]:
    def atomic(pointer: Pointer, val: Any, mask: Any = None, **options: Any) -> Block:
        before = load(pointer, mask)
        offsets, wanted, values = _masked(pointer, mask, val)
        if (chosen := offsets[wanted]).size:
            memory, places = pointer.reach(chosen)
            operation.at(memory, places, values[wanted].astype(pointer.element))
        return before

    return atomic


class _ConstantInt(int):
    value = property(int)


class Constexpr:
    def __new__(cls, value: Any = None) -> Any:
        return _ConstantInt(value) if type(value) is int else value


def reduction(function: Callable[..., Any]) -> Callable[..., Block]:
    return lambda input, axis=None, keep_dims=False: block(function(np.asarray(input), axis=axis, keepdims=keep_dims))


def elementwise(function: Callable[..., Any]) -> Callable[..., Block]:
    return lambda *operands: block(function(*operands))


_TYPES = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
NAMES: dict[str, Any] = {
    **{name: getattr(np, name) for name in _TYPES.split()},
    **{name: reduction(getattr(np, name)) for name in ("min", "max", "sum", "argmax")},
    **{
        name: elementwise(getattr(np, name))
        for name in ("where", "minimum", "maximum", "abs", "reshape", "broadcast_to")
    },
    **dict.fromkeys(("static_assert", "device_assert", "debug_barrier", "assume"), inert),
    **dict.fromkeys(("multiple_of", "max_contiguous"), lambda value, hint: value),
    "int1": np.bool_,
    "constexpr": Constexpr,
    "pointer_type": PointerType,
    "load": load,
    "store": store,
    "atomic_add": _atomic(np.add),
    "atomic_or": _atomic(np.bitwise_or),
    "program_id": lambda axis: block(_program[axis], np.int32),
    "num_programs": lambda axis: block(_grid[axis], np.int32),
    "arange": lambda start, end: block(np.arange(start, end, dtype=np.int32)),
    "zeros": lambda shape, dtype: block(np.zeros(shape, dtype)),
    "zeros_like": lambda input: block(np.zeros_like(input)),
    "full": lambda shape, value, dtype: block(np.full(shape, value, dtype)),
    "cumsum": lambda input, axis=0: block(np.cumsum(np.asarray(input), axis)),
    "cdiv": lambda x, div: (x + div - 1) // div,
    "gather": lambda src, index, axis: block(np.take_along_axis(src, index, axis)),
    "range": lambda *bounds, **hints: (block(index, np.int32) for index in builtins.range(*bounds)),
    "static_range": builtins.range,
    "cast": lambda input, dtype, **options: (input if isinstance(input, Pointer) else block(input)).to(
        dtype, **options
    ),
}


def programs(grid: Sequence[int]) -> Iterator[None]:
    """Yield once for each program of the grid, while `program_id` gives that program's place."""
    _grid[:] = grid
    for _program[:] in itertools.product(*map(range, grid)):
        yield


def extend(functions: Mapping[str, Any], **more: Any) -> None:
    """Add names to `triton.language`. Call this before the target imports Triton."""
    NAMES.update(functions, **more)
