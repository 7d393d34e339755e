"""Code that reads a user's file names it here first, so that `--watch` knows what to watch."""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

_listener: ContextVar[Callable[[Path], None]] = ContextVar("listener", default=lambda path: None)


def note_input(path: str | Path) -> None:
    """Name a file, which need not exist, or a folder of Python modules."""
    _listener.get()(Path(os.path.abspath(path)))


@contextlib.contextmanager
def listening(listener: Callable[[Path], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
