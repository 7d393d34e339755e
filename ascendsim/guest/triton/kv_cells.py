"""Some kernels zero or copy KV through a table of addresses. This module finds the cells at those addresses."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ascendsim.guest.npu import by_address
from ascendsim.guest.npu.memory import granule_bytes
from ascendsim.guest.triton import raw_memory

_writer: str | None = None


class OutOfBoundsError(Exception):
    """A kernel has stored outside its tensor."""


@contextlib.contextmanager
def moving_kv(writer: str | None) -> Iterator[None]:
    """Name the kernel that runs, if it is one that may move KV."""
    global _writer
    _writer = writer
    yield
    _writer = None


def is_moving_kv() -> bool:
    return _writer is not None


def between(start: int, end: int, *, writing: bool) -> NDArray[np.uint8]:
    """Return the cells of the phantom between two addresses."""
    granule = granule_bytes()
    first = start // granule
    found = by_address.phantom_cells(first * granule, (end - 1) // granule - first + 1, _writer if writing else None)
    if found is None:
        raise OutOfBoundsError
    raw_memory.touched.append((None, writing, start, end - start))
    return found


def of_runs(starts: NDArray[Any], nbytes: int, *, writing: bool) -> NDArray[Any]:
    """Return where the cells of some equally long runs of granules are in real memory."""
    found = by_address.addresses_of_cells(starts, nbytes, _writer if writing else None)
    if found is None:
        raise OutOfBoundsError
    raw_memory.touched.append((None, writing, starts, nbytes))
    return found


def zero(starts: NDArray[Any], ends: NDArray[Any]) -> None:
    """Zero the cells of some runs. Writing zeros over zeros would only use up memory."""
    if _writer is None:
        return
    found = by_address.cells_to_zero(starts, ends, _writer)
    if found is None:
        raise OutOfBoundsError
    raw_memory.touched.append((None, True, starts, ends - starts))
    for cells in found:
        raw_memory.assign(cells, slice(None), 0)
