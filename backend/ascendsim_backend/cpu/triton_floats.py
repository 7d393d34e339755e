"""The Triton interpreter needs these functions for kernels on activations, such as RoPE, norms and sampling."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ascendsim.guest.instrument.placeholders import stand_in
from ascendsim.guest.triton import language
from ascendsim.guest.triton.language import elementwise
from ascendsim.guest.triton.values import block


def _max(
    input: Any, axis: int | None = None, return_indices: bool = False, keep_dims: bool = False, **hints: Any
) -> Any:
    values = block(np.max(np.asarray(input), axis, keepdims=keep_dims))
    return (values, block(np.argmax(np.asarray(input), axis), np.int32)) if return_indices else values


def _window(offsets: Sequence[Any], sizes: Sequence[Any], strides: Sequence[Any]) -> tuple[slice, ...]:
    steps = zip(*(map(int, each) for each in (offsets, sizes, strides)), strict=True)
    return tuple(slice(start, start + size * step, step) for start, size, step in steps)


def _extract_slice(ful: Any, offsets: Any, sizes: Any, strides: Any) -> Any:
    return ful[_window(offsets, sizes, strides)]


def _insert_slice(ful: Any, sub: Any, offsets: Any, sizes: Any, strides: Any) -> Any:
    result = ful.copy()
    result[_window(offsets, sizes, strides)] = sub
    return result


def _randint(seed: Any, offset: Any, n_rounds: int = 10) -> Any:
    """Draw from a hash, and not from Triton's own Philox. Requests are greedy, so the numbers decide no token."""
    mixed = np.asarray(seed).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.asarray(offset).astype(np.uint64)
    for _ in range(2):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return block(mixed >> np.uint64(32)).astype(np.int32)


def install() -> None:
    language.extend(
        {name: elementwise(getattr(np, name)) for name in ("exp", "log", "sqrt", "cos", "sin", "floor")},
        bfloat16=ml_dtypes.bfloat16,
        max=_max,
        randint=_randint,
        rand=lambda seed, offset: (_randint(seed, offset) & 0xFFFFFF).astype(np.float32) / (1 << 24),
        rsqrt=elementwise(lambda x: 1 / np.sqrt(x)),
        sigmoid=elementwise(lambda x: 1 / (1 + np.exp(-x))),
        div_rn=elementwise(np.divide),
        maximum=lambda x, y, **hints: block(np.maximum(x, y)),
        minimum=lambda x, y, **hints: block(np.minimum(x, y)),
        split=lambda a: (a[..., 0], a[..., 1]),
        join=lambda a, b: block(np.stack(np.broadcast_arrays(a, b), -1)),
    )
    extension = {
        "extract_slice": _extract_slice,
        "insert_slice": _insert_slice,
        "get_element": lambda src, indice: block(src[tuple(map(int, indice))]),
    }
    stand_in({"triton.language.extra.cann.extension": extension})
