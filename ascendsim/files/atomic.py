"""This module writes a file so that a reader sees either the old one or the whole new one."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    with _draft(path, content) as draft:
        draft.replace(path)


def create_file(path: Path, content: bytes) -> None:
    """Write a file, unless it exists. Other processes may have mapped that one."""
    with _draft(path, content) as draft, contextlib.suppress(FileExistsError):
        os.link(draft, path)


@contextlib.contextmanager
def _draft(path: Path, content: bytes) -> Iterator[Path]:
    draft = path.with_name(f".{os.getrandom(16).hex()}.partial")  # In a simulated process, `uuid` is seeded.
    try:
        draft.write_bytes(content)
        yield draft
    finally:
        draft.unlink(missing_ok=True)
