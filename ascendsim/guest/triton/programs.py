"""This module runs the programs of a kernel's grid: together as arrays where that is exact, or else one by one.

Programs that run together each have a row. A value of one program is then a column, and a block has two dimensions.
A device may run its programs in step too. Where the programs take different branches, their stores are undone, and
each group starts again.
"""

import builtins
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ascendsim.guest.triton import raw_memory
from ascendsim.guest.triton.values import DivergenceError, block, is_column

ids: list[Any] = [0, 0, 0]  # These are the ids of the running program, or a column of ids for each axis.
grid = [1, 1, 1]

_FEWEST_TOGETHER = 3
_MOST_TOGETHER = 1 << 14
_MOST_ELEMENTS = 1 << 18  # No block of all the programs together has more.
_rows = 0


class NotTogetherError(Exception):
    """The kernel does something that has no exact form for several programs at once."""


def are_together() -> bool:
    return bool(_rows)


def require_alone() -> None:
    if _rows:
        raise NotTogetherError


def make_room(length: int) -> None:
    """Split the programs into smaller groups, if a block of this length for each would take much memory."""
    if _rows > 1 and _rows * length > _MOST_ELEMENTS:
        raise DivergenceError(np.arange(_rows) // max(1, _MOST_ELEMENTS // length))


def loop(*bounds: Any) -> Iterable[Any]:
    """Stand in for `range`. Programs stay together only if their loops are equally long."""
    if not any(map(is_column, bounds)):
        return builtins.range(*bounds)
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    lengths = np.maximum(-((np.asarray(start, np.int64) - np.asarray(end, np.int64)) // np.asarray(step)), 0).ravel()
    if (lengths != lengths[0]).any():
        raise DivergenceError(lengths)
    return (start + index * step for index in builtins.range(lengths[0]))


def run_one_by_one(sizes: Sequence[int], kernel: Callable[[], None]) -> None:
    grid[:] = sizes
    for ids[:] in itertools.product(*map(range, sizes)):
        kernel()


def run_together(sizes: Sequence[int], kernel: Callable[[], None]) -> bool:
    """Run every program. Return False if the kernel has turned out to need them one by one."""
    grid[:], count = sizes, math.prod(sizes)
    places = np.indices(sizes).reshape(len(sizes), count)
    waiting = [places[:, first : first + _MOST_TOGETHER] for first in range(0, count, _MOST_TOGETHER)][::-1]
    is_possible = True
    while waiting:
        group = waiting.pop()
        if not is_possible or group.shape[1] < _FEWEST_TOGETHER:
            for ids[:] in group.T.tolist():
                kernel()
            continue
        try:
            _run_group(group, kernel)
        except DivergenceError as divergence:
            labels = divergence.args[0]
            waiting += [group[:, labels == label] for label in np.unique(labels)]
        except Exception:  # If this is a real error, a program meets it again when it runs alone.
            is_possible = False
            waiting.append(group)
    return is_possible


def _run_group(group: Any, kernel: Callable[[], None]) -> None:
    global _rows
    _rows = group.shape[1]
    # An id that is the same for all is one number, which is quicker.
    ids[:] = [block(each[:, None]) if size > 1 else 0 for each, size in zip(group, grid, strict=True)]
    try:
        with raw_memory.undone_on_error():
            kernel()
    finally:
        _rows = 0
