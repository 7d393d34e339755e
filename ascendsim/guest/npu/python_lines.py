"""This module counts the lines of Python that a worker's steps run, and those of them that use NumPy.

A library's lines, such as those of `copy.deepcopy`, count for the target's line that has called it. Our own lines, and
the libraries beneath them, stand for native code. They do not count, and neither do Triton kernels and compiled pieces.
"""

import contextlib
import functools
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from ascendsim.events import Site
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.npu.device import npu

_DOTTED_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.\w+)*")
_sites: dict[tuple[str, int], tuple[Site, Site | None]] = {}


@contextlib.contextmanager
def counting() -> Iterator[None]:
    before = sys.gettrace()
    sys.settrace(_on_call)
    try:
        yield
    finally:
        sys.settrace(before)


@functools.cache
def _owner(file: str) -> str:
    if locations.target_location(file, 0):
        return "target"
    is_ours = locations.our_location(file, 0) or "/importlib" in file or file.startswith("<frozen importlib")
    return "ours" if is_ours else "library"


def _on_call(frame: FrameType, event: str, argument: Any) -> Any:
    owner = _owner(frame.f_code.co_filename)
    if owner == "ours" or npu.in_kernel or not this_process().on_main_thread():
        return None
    if owner == "target":
        return _on_own_line
    caller: Any = frame.f_back and frame.f_back.f_trace
    if caller is _on_own_line and frame.f_back:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        return functools.partial(_on_library_line, _sites_of(frame.f_back)[0]._replace(op=f"lines of {package}"))
    return caller


def _on_own_line(frame: FrameType, event: str, argument: Any) -> Callable[..., Any]:
    if event == "line" and npu.timeline.ops_in_piece is None:
        line, numpy = _sites_of(frame)
        npu.timeline.count_python(line)
        if numpy:
            npu.timeline.count_python(numpy)
    return _on_own_line


def _on_library_line(site: Site, frame: FrameType, event: str, argument: Any) -> Any:
    if event == "line" and npu.timeline.ops_in_piece is None:
        npu.timeline.count_python(site)
    return frame.f_trace


def _sites_of(frame: FrameType) -> tuple[Site, Site | None]:
    if (key := (frame.f_code.co_filename, frame.f_lineno)) not in _sites:
        source = linecache.getline(*key).strip()
        line = Site("python_lines", "line", locations.target_location(*key) or "", frame.f_code.co_name, source)
        uses_numpy = any(_is_numpy(frame, name) for name in _DOTTED_NAME.findall(source.partition("#")[0]))
        _sites[key] = line, line._replace(kind="numpy_ops", op="numpy") if uses_numpy else None
    return _sites[key]


def _is_numpy(frame: FrameType, dotted: str) -> bool:
    """Return whether a name leads to NumPy or to an array. No property of the target's runs for this."""
    first, *attributes = dotted.split(".")
    value = frame.f_locals.get(first, frame.f_globals.get(first))
    for attribute in attributes:
        if value is np or isinstance(value, np.ndarray):
            return True
        value = inspect.getattr_static(value, attribute, None)
    return isinstance(value, np.ndarray)
