"""This module implements `triton.language` on NumPy, as far as vLLM's bookkeeping kernels use it."""

import builtins
import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ascendsim.guest.instrument.placeholders import inert
from ascendsim.guest.triton.pointers import Block, DivergenceError, Pointer, PointerType, atomic, block
from ascendsim.guest.triton.runs import Ramp, load, store

_program: list[Any] = [0, 0, 0]
_grid = [1, 1, 1]
_PROGRAMS_AT_ONCE = 256
_is_scouting = False  # See `programs_with_work`.


class _WorkError(Exception):
    """The programs that are scouted have come to something other than loads and arithmetic of single values."""


def _work(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function that stores, or makes a block, or mixes the values of a block."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if _is_scouting:
            raise _WorkError
        return function(*args, **kwargs)

    return call


class _ConstantInt(int):
    """This integer also has the `value` of a `tl.constexpr`."""

    value = property(int)


class Constexpr:
    """`tl.constexpr(x)` gives x itself."""

    def __new__(cls, value: Any = None) -> Any:
        return _ConstantInt(value) if type(value) is int else value


def reduction(function: Callable[..., Any]) -> Callable[..., Block]:
    def reduce(input: Any, axis: int | None = None, keep_dims: bool = False) -> Block:
        return block(function(np.asarray(input), axis=axis, keepdims=keep_dims))

    return _work(reduce)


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
    "program_id": lambda axis: block(_program[axis], np.int32),
    "num_programs": lambda axis: block(_grid[axis], np.int32),
    "arange": lambda start, end: Ramp(int(start), int(end - start)),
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
_WORK = "store atomic_add atomic_max atomic_min atomic_or arange zeros full cumsum reshape broadcast_to"
NAMES |= {name: _work(NAMES[name]) for name in _WORK.split()}


def run_one_by_one(grid: Sequence[int], kernel: Callable[[], None], programs: Iterable[Sequence[int]]) -> None:
    _grid[:] = grid
    for _program[:] in programs:
        kernel()


def programs_with_work(grid: Sequence[int], kernel: Callable[[], None]) -> list[list[int]]:
    """Return the programs that do not just return. To find them, all run at once, as far as they only decide.

    A device may run the programs in any order, so it may also run those that return before all the others.
    """
    global _is_scouting
    working: list[list[int]] = []

    def scout() -> None:
        try:
            kernel()
        except DivergenceError:
            raise
        except Exception:  # Each program meets a real error again, when it runs alone.
            working.extend(np.hstack(_program).tolist())

    _is_scouting = True
    run_in_rows(grid, scout, math.prod(grid))
    _is_scouting = False
    return sorted(working)


def run_in_rows(grid: Sequence[int], kernel: Callable[[], None], at_once: int = _PROGRAMS_AT_ONCE) -> None:
    """Run many programs at once, each in a row. Those that take another branch start again, on their own."""
    _grid[:], places = grid, np.indices(grid).reshape(len(grid), -1, 1)
    waiting = np.array_split(places, -(-places.shape[1] // at_once), axis=1)[::-1]
    while waiting:
        _program[:] = places = waiting.pop()
        try:
            kernel()
        except DivergenceError as divergence:
            waiting += [places[:, taken] for taken in (divergence.args[0], ~divergence.args[0])]


def extend(functions: Mapping[str, Any], **more: Any) -> None:
    """Add names to `triton.language`. Call this before the target imports Triton."""
    NAMES.update(functions, **more)
