"""An inventory lists the files of a cache entry as they were built, so that a run can tell if one is damaged.

As git does, we read a file's content only if its time has changed. So a check costs one `stat` for each file.
"""

import contextlib
import json
import os
import stat
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ascendsim.files.atomic import replace_file

_MOST_SUMMED_BYTES = 1 << 20  # A larger file is known by its size alone.
_SIZE_IN_BYTECODE = slice(12, 16)  # These bytes of a .pyc file have the size of its source (PEP 552).


@dataclass
class Inventory:
    """An inventory records the files of one cache entry as they were built, so that damage can be found."""

    files: dict[str, tuple[int, int, int]]  # Each has its size, its time in seconds and its checksum, or else 0.
    has_new_times: bool = False

    @classmethod
    def of(cls, folder: Path, *, with_checksums: bool = True) -> Self:
        files = {}
        for name in _names_in(folder):
            status = os.lstat(path := f"{folder}/{name}")
            checksum = _checksum(path, status) if with_checksums else 0
            files[name] = status.st_size, int(status.st_mtime), checksum
        return cls(files)

    @classmethod
    def load(cls, file: Path) -> Self | None:
        """Return the saved inventory, or None if it is missing or is itself damaged."""
        try:
            saved = json.loads(file.read_bytes())
            return cls({name: (size, time_s, checksum) for name, (size, time_s, checksum) in saved.items()})
        except (OSError, ValueError, TypeError, AttributeError):
            return None

    def save(self, file: Path) -> None:
        """Write the inventory. The caller holds the entry's lock."""
        replace_file(file, json.dumps(self.files).encode())

    def damage_in(self, folder: Path) -> str | None:
        """Describe the first file that is not as it was built."""
        prefix = f"{folder}/"
        for name, (size, time_s, checksum) in self.files.items():
            try:
                status = os.lstat(prefix + name)
                if status.st_size != size:
                    return f"{name} has {status.st_size} bytes, and not {size}"
                if int(status.st_mtime) == time_s:
                    continue
                if checksum and _checksum(prefix + name, status) != checksum:
                    return f"{name} has changed"
            except OSError:
                return f"{name} is missing"
            self.files[name] = size, int(status.st_mtime), checksum
            self.has_new_times = True
        return None


def evident_damage(folder: Path, needed: Sequence[str], bytecode: Path) -> str | None:
    """Describe the damage that shows without an inventory. Earlier releases of ascendsim wrote none.

    `bytecode` has a compiled file for each module that a run has imported, and that file knows its source's size.
    """
    for name in needed:
        if not (folder / name).is_file() or not (folder / name).stat().st_size:
            return f"{name} is missing or empty"
        if name.endswith(".json") and not _is_json(folder / name):
            return f"{name} is not whole"
    for compiled in _names_in(bytecode):
        stem, _, ending = os.path.basename(compiled).partition(".cpython-")
        name = os.path.join(os.path.dirname(compiled), f"{stem}.py")
        with contextlib.suppress(FileNotFoundError), open(bytecode / compiled, "rb") as stream:
            size = int.from_bytes(stream.read(_SIZE_IN_BYTECODE.stop)[_SIZE_IN_BYTECODE], "little")
            if not (size and ending.endswith(".pyc")):
                continue
            if not (folder / name).is_file():
                return f"{name} is missing"
            if (folder / name).stat().st_size != size:
                return f"{name} has changed"
    return None


def _is_json(file: Path) -> bool:
    try:
        json.loads(file.read_bytes())
    except ValueError:
        return False
    return True


def _names_in(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [each for each in folders if each != "__pycache__"]
        relative = os.path.relpath(parent, folder)
        yield from (os.path.normpath(f"{relative}/{name}") for name in names)


def _checksum(file: str, status: os.stat_result) -> int:
    if not stat.S_ISREG(status.st_mode) or status.st_size > _MOST_SUMMED_BYTES:
        return 0
    with open(file, "rb", buffering=0) as stream:
        return zlib.crc32(stream.read())
