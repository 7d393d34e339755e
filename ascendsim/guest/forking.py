"""Readies a booted process to be forked many times."""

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
    pass
