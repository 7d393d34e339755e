"""This module records which environment variables an import reads, and gives each fork its own environment."""

import dis
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.attribution import pass_on

# Every instance has its own value for this, and vllm-ascend keeps a copy in a module's global. A copy decides
# nothing, so each fork gets its own put in, and one server does for all.
_DEVICES = "ASCEND_RT_VISIBLE_DEVICES"
_copies: list[tuple[dict[str, Any], str]] = []
_set_by_import: dict[str, str] = {}
_switches: set[str] = set()  # The target's own import has read these.
_READERS = ("os", "collections.abc", "_collections_abc")


@contextmanager
def recording(env: Mapping[str, str]) -> Iterator[set[str]]:
    """Yield the names that an import reads, when it goes on from the earlier imports with this environment."""
    adopt(env)
    names: set[str] = set()
    kind: Any = type(os.environ)
    lookup, iterate = kind.__getitem__, kind.__iter__
    copiers: set[tuple[CodeType, int]] = set()  # copying the whole environment is no decision about any one variable

    def iterated(self: Any) -> Any:
        for frame in (sys._getframe(1), sys._getframe(2)):
            copiers.add((frame.f_code, frame.f_lineno))
        return iterate(self)

    def looked_up(self: Any, name: Any) -> Any:
        reader = sys._getframe(1)
        if reader.f_code.co_name != "__iter__" and (reader.f_code, reader.f_lineno) not in copiers:
            if name == _DEVICES and name in env and (copy := _plain_copy(reader)):
                _copies.append(copy)
            else:
                names.add(os.fsdecode(name))
                if _is_read_by_the_target(reader):
                    _switches.add(os.fsdecode(name))
        return pass_on(lookup, self, name)

    kind.__getitem__, kind.__iter__ = looked_up, iterated
    try:
        yield names
    finally:
        kind.__getitem__, kind.__iter__ = lookup, iterate
        _set_by_import.update({name: value for name, value in os.environ.items() if env.get(name) != value})


def _is_read_by_the_target(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") in _READERS:
        frame = frame.f_back
    return frame is not None and bool(locations.target_location(frame.f_code.co_filename, 0))


def switches(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables of `env` that the target reads at import, unless the import itself has set them."""
    return {name: env[name] for name in sorted(_switches & env.keys()) if env[name] != _set_by_import.get(name)}


def _plain_copy(frame: FrameType | None) -> tuple[dict[str, Any], str] | None:
    """Return the global that a module's body sets with `NAME = os.getenv(...)`, if the body does not use it."""
    while frame and frame.f_globals["__name__"] in _READERS:
        frame = frame.f_back
    if frame is None or frame.f_code.co_name != "<module>":
        return None
    code = list(dis.get_instructions(frame.f_code))
    store = next(instruction for instruction in code if instruction.offset > frame.f_lasti)
    used = any(instruction.opname == "LOAD_NAME" and instruction.argval == store.argval for instruction in code)
    return (frame.f_globals, store.argval) if store.opname == "STORE_NAME" and not used else None


def adopt(env: Mapping[str, str]) -> None:
    """Set the environment as if this process had started with `env`, and had then imported the target."""
    os.environ.clear()
    os.environ.update({**env, **_set_by_import})
    for namespace, name in _copies:
        namespace[name] = env.get(_DEVICES)
