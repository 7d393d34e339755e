"""Readies a booted process to be forked many times."""

import ctypes
from collections.abc import Iterator

from ascendsim.guest import coverage

_MADV_COLLAPSE = 25
_HUGE_PAGE_BYTES = 2 << 20


def _mappings() -> Iterator[tuple[int, int, str, str]]:
    """Start, end, permissions and file."""
    with open("/proc/self/maps") as lines:
        for span, permissions, *rest in [line.split(maxsplit=5) for line in lines]:
            start, end = (int(edge, 16) for edge in span.split("-"))
            yield start, end, permissions, "".join(rest[3:]).strip()


def shares_memory() -> bool:
    counting = coverage.folder or "\0"
    return any(mode == "rw-s" and not file.startswith(counting) for _, _, mode, file in _mappings())


def prepare() -> None:
    """Most of a fork's cost is copying page tables, and a huge page has one entry for 512. Linux may decline."""
    madvise = ctypes.CDLL(None).madvise
    for start, end, mode, file in _mappings():
        first, last = -(-start // _HUGE_PAGE_BYTES) * _HUGE_PAGE_BYTES, end // _HUGE_PAGE_BYTES * _HUGE_PAGE_BYTES
        if mode == "rw-p" and file in ("", "[heap]") and last > first:
            madvise(ctypes.c_void_p(first), ctypes.c_size_t(last - first), _MADV_COLLAPSE)
