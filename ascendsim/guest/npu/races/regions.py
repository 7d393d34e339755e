"""A region is a set of bytes of memory. Its ranges are worked out only when they are needed, which is seldom."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Addresses = NDArray[np.int64]
Ranges = tuple[Addresses, Addresses]  # the start and the end of each


class Region:
    """A region is a set of ranges of addresses."""

    def __init__(self, find_ranges: Callable[[], Ranges]) -> None:
        self._find_ranges = find_ranges

    @functools.cached_property
    def ranges(self) -> Ranges:
        """Return the ranges in order. No range ends before an earlier one does."""
        starts, ends = self._find_ranges()
        order = np.argsort(starts, kind="stable")
        order = order[ends[order] > starts[order]]
        return starts[order], np.maximum.accumulate(ends[order])

    def holds(self, starts: Addresses, ends: Addresses) -> NDArray[np.bool_]:
        """Return for each range whether any of its bytes is in the region."""
        own_starts, own_ends = self.ranges
        following = np.searchsorted(own_ends, starts, side="right")
        return np.append(own_starts, np.iinfo(np.int64).max)[following] < ends

    def meets(self, other: "Region") -> bool:
        return bool(self.holds(*other.ranges).any())


def of_ranges(starts: Any, lengths: Any) -> Region:
    return Region(lambda: (np.asarray(starts, np.int64), np.asarray(starts, np.int64) + lengths))


def of_pieces(pieces: Sequence[tuple[Any, Any]]) -> Region:
    """Return the memory of some pieces. Each has one address or an array of them, and their width or widths."""

    def ranges() -> Ranges:
        starts = [np.ravel(addresses) for addresses, _ in pieces]
        return np.concatenate(starts), np.concatenate([np.ravel(addresses) + width for addresses, width in pieces])

    return Region(ranges)


def of_tensor(tensor: Any, *index: Any, first_from: int = 0) -> Region:
    """Return the memory of a tensor. With an array of indices for each of its first dimensions, only those parts.

    A part is left out if its first index is below `first_from`.
    """
    address, shape, strides, size = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.element_size()

    def ranges() -> Ranges:
        used = [each[index[0] >= first_from] for each in index] if first_from else index
        return _strided(address, shape, strides, size, size, used)

    return Region(ranges)


def of_array(array: NDArray[Any], key: Any = ...) -> Region:
    """Return the memory that `array[key]` reads."""

    def ranges() -> Ranges:
        places = map(operator.mul, np.indices(array.shape, sparse=True), array.strides)
        starts = np.ravel(np.asarray(sum(places, array.ctypes.data))[key])
        return starts, starts + array.itemsize

    return Region(ranges)


def _strided(
    address: int, shape: Sequence[int], strides: Sequence[int], unit: int, run: int, index: Sequence[Any]
) -> Ranges:
    starts = np.array([address], np.int64)
    for chosen, stride in zip(index, strides, strict=False):
        starts = starts + np.asarray(chosen, np.int64).ravel() * stride * unit
    for stride, size in sorted(zip(strides[len(index) :], shape[len(index) :], strict=True)):
        if stride * unit == run or not size:
            run *= size
        elif stride and size > 1:
            starts = (starts[:, None] + np.arange(size) * stride * unit).ravel()
    return starts, starts + run
