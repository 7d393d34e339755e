"""Stamps tell whether a file or a folder has changed since it was read."""

import os
import stat
from collections.abc import Hashable, Iterable
from pathlib import Path

_CLOCK_TICK_NS = 20_000_000  # File times may lag the clock by this much.
_CHANGED = object()


class Stamps:
    """Stamps tell whether some files have changed since they were read."""

    def __init__(self) -> None:
        self._stamps: dict[str, Hashable] = {}

    def add(self, paths: Iterable[str], read_since_ns: int | None = None) -> None:
        """Stamp the paths that have no stamp yet. One that was written after `read_since_ns` counts as changed."""
        for path in paths:
            if path not in self._stamps:
                stamp, changed_ns = _stamp(path)
                racing = read_since_ns is not None and changed_ns >= read_since_ns - _CLOCK_TICK_NS
                self._stamps[path] = _CHANGED if racing else stamp

    def changed(self) -> str | None:
        """Return a path that has changed, if there is one."""
        return next((path for path, stamp in self._stamps.items() if _stamp(path)[0] != stamp), None)

    def copy(self) -> "Stamps":
        other = Stamps()
        other._stamps = dict(self._stamps)
        return other


def _stamp(path: str) -> tuple[Hashable, int]:
    """Return a stamp and the time of the last change.

    A folder's stamp is its names, so that saving a file through a temporary one does not change the folder.
    """
    try:
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns), status.st_ctime_ns
        return frozenset(filter(is_source_name, os.listdir(path))), status.st_ctime_ns
    except OSError:
        return None, 0


def is_source_name(name: str) -> bool:
    """Return False for what editors and Python leave beside source files."""
    return not name.startswith((".", "#")) and not name.endswith(("~", "__pycache__"))


def tree(root: Path) -> list[str]:
    """Return a path, and every file and folder below it."""
    found = [str(root)]
    for folder, folders, names in os.walk(root):
        folders[:] = filter(is_source_name, folders)
        found += [os.path.join(folder, name) for name in (*folders, *filter(is_source_name, names))]
    return found
