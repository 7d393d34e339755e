"""A kernel reads and writes this process's memory by address. This module does that, and can undo the writes."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FIRST, _END = 4096, 1 << 48  # These are the bounds of a process's addresses.
_ALL: Any = (ctypes.c_char * (_END - _FIRST)).from_address(_FIRST)

touched: list[tuple[range | None, bool, Any, Any]] = []  # each load's or store's storage, writing, addresses and widths
overruns: list[tuple[int, int]] = []  # Each store that left its tensor has that tensor's size, and the excess.
_overwritten: list[tuple[NDArray[Any], Any, Any]] | None = None


@functools.cache
def _elements(element: np.dtype[Any]) -> NDArray[Any]:
    """Return an array over all memory, in which an element begins at each byte."""
    return np.ndarray((len(_ALL) - element.itemsize,), element, _ALL, strides=(1,))


def run_at(address: int, count: int, element: np.dtype[Any]) -> NDArray[Any]:
    """Return a view of some neighbouring elements."""
    return np.ndarray((count,), element, _ALL, address - _FIRST)


def read(addresses: Any, element: np.dtype[Any]) -> Any:
    return _elements(element)[addresses - _FIRST]


def write(addresses: Any, element: np.dtype[Any], values: Any) -> None:
    assign(_elements(element), addresses - _FIRST, values)


def update(operation: np.ufunc, addresses: NDArray[Any], element: np.dtype[Any], values: Any) -> None:
    """Apply an operation to each element, in order. This cannot be undone."""
    for address, value in zip(addresses.tolist(), np.asarray(values).astype(element), strict=True):
        write(address, element, operation(read(address, element), value))


def read_runs(addresses: NDArray[Any], nbytes: int) -> NDArray[Any]:
    """Return so many bytes from each address, as one element each."""
    return read(addresses, np.dtype((np.void, nbytes)))


def assign(array: NDArray[Any], key: Any, values: Any) -> None:
    if _overwritten is not None:
        _overwritten.append((array, key, array[key].copy()))
    array[key] = values


def can_undo() -> bool:
    """Return whether the stores so far can be undone, as they can while programs run together."""
    return _overwritten is not None


@contextlib.contextmanager
def undone_on_error() -> Iterator[None]:
    global _overwritten
    _overwritten, touches, strays = [], len(touched), len(overruns)
    try:
        yield
    except Exception:
        for array, key, values in reversed(_overwritten):
            array[key] = values
        del touched[touches:], overruns[strays:]
        raise
    finally:
        _overwritten = None
