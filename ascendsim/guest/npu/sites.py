"""Which line of the target's issued each op of a step, and which of them look wasteful."""

import linecache
import sys
from collections import Counter
from collections.abc import Hashable
from typing import Any

from ascendsim.events import Hint, Site
from ascendsim.guest import places, this

# They wrap one op for every caller.
_HELPERS = ("vllm/utils", "vllm/v1/utils.py", "vllm/v1/worker/gpu/buffer_utils.py")

_counts: Counter[Site] = Counter()
_hints: dict[Hint, None] = {}
_done: dict[Hashable, Site] = {}
_drains: list[Site] = []
_known: dict[tuple[Any, int], tuple[str, str, str] | None] = {}


def _site(kind: str, op: str) -> Site:
    frame: Any = sys._getframe(2)
    while frame:
        key = frame.f_code, frame.f_lineno
        if key not in _known:
            file, where = frame.f_code.co_filename, places.place(frame.f_code.co_filename, frame.f_lineno)
            telling = where and not where.startswith(_HELPERS)
            _known[key] = (
                (where or "", frame.f_code.co_name, linecache.getline(file, frame.f_lineno).strip())
                if telling
                else None
            )
        if found := _known[key]:
            return Site(kind, op, *found)
        frame = frame.f_back
    return Site(kind, op, "", "", "")


def in_connector() -> bool:
    return any("/distributed/" in where for where in places.callers())


def add(kind: str, op: str, times: int) -> None:
    _counts[_site(kind, op)] += times
    if kind in ("device_ops", "h2d_copies"):
        while _drains:
            _hints[Hint("early-sync", _drains.pop())] = None


def flag(hint: str, kind: str, op: str) -> None:
    if this.spec.run.watch.sites:
        _hints[Hint(hint, _site(kind, op))] = None


def drains(op: str) -> None:
    """The host waits for the device to run dry. That is early if the step has more to launch."""
    if this.spec.run.watch.sites:
        _drains.append(_site("syncs", op))


def did(kind: str, op: str, work: Hashable) -> None:
    """`work` is equal for two ops that had the same inputs and the same effect."""
    site = _site(kind, op)
    if work in _done:
        _hints[Hint("repeated", site, _done[work])] = None
    _done.setdefault(work, site)


def take() -> tuple[tuple[tuple[Site, int], ...], tuple[Hint, ...]]:
    taken = tuple(_counts.items()), tuple(_hints)
    for table in (_counts, _hints, _done, _drains):
        table.clear()
    return taken
