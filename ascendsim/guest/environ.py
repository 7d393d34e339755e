"""Records which environment variables an import reads, and gives each fork its own environment."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import CodeType
from typing import Any

_set_by_import: dict[str, str] = {}


@contextmanager
def recording(env: Mapping[str, str]) -> Iterator[set[str]]:
    os.environ.clear()
    os.environ.update(env)
    names: set[str] = set()
    kind: Any = type(os.environ)
    lookup, iterate = kind.__getitem__, kind.__iter__
    copiers: set[tuple[CodeType, int]] = set()  # copying the whole environment is no decision about any one variable

    def iterated(self: Any) -> Any:
        copiers.update((frame.f_code, frame.f_lineno) for frame in map(sys._getframe, (1, 2)))
        return iterate(self)

    def looked_up(self: Any, name: Any) -> Any:
        reader = sys._getframe(1)
        if reader.f_code.co_name != "__iter__" and (reader.f_code, reader.f_lineno) not in copiers:
            names.add(os.fsdecode(name))
        return lookup(self, name)

    kind.__getitem__, kind.__iter__ = looked_up, iterated
    try:
        yield names
    finally:
        kind.__getitem__, kind.__iter__ = lookup, iterate
        _set_by_import.update({name: value for name, value in os.environ.items() if env.get(name) != value})


def adopt(env: Mapping[str, str]) -> None:
    """As if this process had started with `env` and then imported the target."""
    os.environ.clear()
    os.environ.update({**env, **_set_by_import})
