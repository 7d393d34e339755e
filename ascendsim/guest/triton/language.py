"""This module implements `triton.language` on NumPy, as far as vLLM's bookkeeping kernels use it."""

import builtins
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ascendsim.guest.instrument.placeholders import inert
from ascendsim.guest.triton import programs
from ascendsim.guest.triton.elements import atomic
from ascendsim.guest.triton.runs import Ramp, load, store
from ascendsim.guest.triton.values import Block, Pointer, PointerType, block


class _ConstantInt(int):
    """This integer also has the `value` of a `tl.constexpr`."""

    value = property(int)


class Constexpr:
    """`tl.constexpr(x)` gives x itself."""

    def __new__(cls, value: Any = None) -> Any:
        return _ConstantInt(value) if type(value) is int else value


def reduction(function: Callable[..., Any]) -> Callable[..., Block]:
    def reduce(input: Any, axis: int | None = None, keep_dims: bool = False) -> Block:
        values = np.asarray(input)
        if programs.are_together() and values.ndim == 2:
            axis, keep_dims = 1, True
        return block(function(values, axis=axis, keepdims=keep_dims))

    return reduce


def _full(shape: Sequence[int], value: Any, dtype: Any) -> Block:
    if len(shape) > 1 or np.ndim(value):
        programs.require_alone()
    return block(np.full(shape, value, dtype))


def _cumsum(input: Any, axis: int = 0) -> Block:
    return block(np.cumsum(np.asarray(input), -1 if programs.are_together() else axis))


def _gather(src: Any, index: Any, axis: int) -> Block:
    src, index = np.asarray(src), np.asarray(index)
    if programs.are_together() and 2 in (src.ndim, index.ndim):
        return block(np.take_along_axis(np.atleast_2d(src), np.atleast_2d(index), 1))
    return block(np.take_along_axis(src, index, axis))


def elementwise(function: Callable[..., Any]) -> Callable[..., Block]:
    return lambda *operands: block(function(*operands))


def _sort(x: Any, dim: int = -1, descending: bool = False) -> Block:
    ordered = np.sort(np.asarray(x), dim)
    return block(np.flip(ordered, dim) if descending else ordered)


_TYPES = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
NAMES: dict[str, Any] = {
    **{name: getattr(np, name) for name in _TYPES.split()},
    **{name: reduction(getattr(np, name)) for name in ("min", "max", "sum", "argmax")},
    **{
        name: elementwise(getattr(np, name))
        for name in ("where", "minimum", "maximum", "abs", "floor", "ceil", "reshape", "broadcast_to")
    },
    **dict.fromkeys(("static_assert", "device_assert", "debug_barrier", "assume"), inert),
    **dict.fromkeys(("multiple_of", "max_contiguous"), lambda value, hint: value),
    "int1": np.bool_,
    "constexpr": Constexpr,
    "pointer_type": PointerType,
    "load": load,
    "store": store,
    "atomic_add": atomic(np.add),
    "atomic_max": atomic(np.maximum),
    "atomic_min": atomic(np.minimum),
    "atomic_or": atomic(np.bitwise_or),
    "program_id": lambda axis: block(programs.ids[axis], np.int32),
    "num_programs": lambda axis: block(programs.grid[axis], np.int32),
    "arange": lambda start, end: Ramp(int(start), int(end - start)),
    "zeros": lambda shape, dtype: _full(shape, 0, dtype),
    "zeros_like": lambda input: block(np.zeros_like(input)),
    "full": _full,
    "cumsum": _cumsum,
    "cdiv": lambda x, div: (x + div - 1) // div,
    "gather": _gather,
    "range": lambda *bounds, **hints: (block(index, np.int32) for index in programs.loop(*bounds)),
    "static_range": builtins.range,
    "cast": lambda input, dtype, **options: (input if isinstance(input, Pointer) else block(input)).to(
        dtype, **options
    ),
}


def _box(offsets: Sequence[int], sizes: Sequence[int], strides: Sequence[int]) -> tuple[slice, ...]:
    return tuple(
        slice(int(at), int(at) + size * step, step) for at, size, step in zip(offsets, sizes, strides, strict=True)
    )


def _insert_slice(ful: Any, sub: Any, offsets: Any, sizes: Any, strides: Any) -> Block:
    whole = np.array(ful)
    whole[_box(offsets, sizes, strides)] = sub
    return block(whole)


# Triton-Ascend adds these. Older versions have them in `triton.language` itself.
ASCEND_NAMES: dict[str, Any] = {
    "get_element": lambda src, indice: block(np.asarray(src)[tuple(map(int, indice))]),
    "extract_slice": lambda ful, offsets, sizes, strides: block(np.asarray(ful)[_box(offsets, sizes, strides)]),
    "insert_slice": _insert_slice,
    "sort": _sort,
    "scope": lambda **options: contextlib.nullcontext(),
}
NAMES |= ASCEND_NAMES


def extend(functions: Mapping[str, Any], **more: Any) -> None:
    """Add names to `triton.language`. Call this before the target imports Triton."""
    NAMES.update(functions, **more)
