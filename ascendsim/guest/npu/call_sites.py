"""This module records which line of the target issued each op of a step, and which ops look wasteful."""

import functools
import linecache
import sys
from collections import Counter
from collections.abc import Hashable
from typing import Any

from ascendsim.events import Hint, Site
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import run_spec

# They wrap one op for every caller.
_HELPERS = ("vllm/utils", "vllm/v1/utils.py", "vllm/v1/worker/gpu/buffer_utils.py")

_known: dict[tuple[Any, int], tuple[str, str, str] | None] = {}


def _site(kind: str, op: str) -> Site:
    frame: Any = sys._getframe(2)
    while frame:
        key = frame.f_code, frame.f_lineno
        if key not in _known:
            _known[key] = _described(frame)
        if found := _known[key]:
            return Site(kind, op, *found)
        frame = frame.f_back
    return Site(kind, op, "", "", "")


def _described(frame: Any) -> tuple[str, str, str] | None:
    """Return the place, the function and the source of a frame's line. Return None if it says nothing of the caller."""
    file, line = frame.f_code.co_filename, frame.f_lineno
    if not (path := _telling_path(file)):
        return None
    return f"{path}{line}", frame.f_code.co_name, linecache.getline(file, line).strip()


@functools.cache
def _telling_path(file: str) -> str | None:
    found = locations.target_location(file, 0)
    return found.removesuffix("0") if found and not found.startswith(_HELPERS) else None


def where() -> str | None:
    """Return the line of the target that has called. This is quick enough for every launch."""
    frame: Any = sys._getframe(1)
    while frame:
        if path := _telling_path(frame.f_code.co_filename):
            return f"{path}{frame.f_lineno}"
        frame = frame.f_back
    return None


def in_connector() -> bool:
    return any("/distributed/" in where for where in locations.callers())


class CallSites:
    """This class collects the call sites and the hints of the current step."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, Site]] = Counter()  # by the phase too
        self._hints: dict[Hint, None] = {}
        self._done: dict[Hashable, Site] = {}
        self._drains: list[Site] = []

    def add(self, kind: str, op: str, times: int, phase: str) -> None:
        self._counts[phase, _site(kind, op)] += times
        if kind in ("device_ops", "h2d_copies"):
            while self._drains:
                self._hints[Hint("early-sync", self._drains.pop())] = None

    def add_site(self, site: Site, phase: str) -> None:
        self._counts[phase, site] += 1

    def flag(self, hint: str, kind: str, op: str) -> None:
        if run_spec().watch.all_sites:
            self._hints[Hint(hint, _site(kind, op))] = None

    def drains(self, op: str) -> None:
        """Note that the host waits until the device is idle. That sync is too early if the step has more to launch."""
        if run_spec().watch.all_sites:
            self._drains.append(_site("syncs", op))

    def did(self, kind: str, op: str, work: Hashable) -> None:
        """Note an op, and give a hint if it repeats one.

        `work` is equal for ops with the same inputs and the same effect.
        """
        site = _site(kind, op)
        if work in self._done:
            self._hints[Hint("repeated", site, self._done[work])] = None
        self._done.setdefault(work, site)

    def take(self) -> tuple[dict[tuple[str, Site], int], tuple[Hint, ...]]:
        taken = dict(self._counts), tuple(self._hints)
        for table in (self._counts, self._hints, self._done, self._drains):
            table.clear()
        return taken
