"""This module looks, at rest, for what a process has kept of its finished requests.

A pool grows too, until it is large enough. So a socket counts only if another one was opened while it was idle, and an
executor counts once, however many threads it has.
"""

import dis
import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import torch

from ascendsim.events import Event, Grew
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.shims import pyzmq
from ascendsim.protocol.request_ids import request_number

_FEW = 4  # Less than this is no trend.
_FOLLOWED_REQUESTS = 64  # What is never cleaned still holds the first ones.
_DEPTH, _WIDTH, _ENTRIES = 6, 32, 1024
_CONTAINERS = (dict, set, list, deque)
_LAST_STEPS = 2  # State that each step replaces may name the requests that finished in so many steps.

_roots: list[Any] = []
_last_step: Any = None
_steps = _finished_count = 0
_began: dict[int, int] = {}  # the step in which each request was first scheduled
_finished: dict[int, int] = {}
_empty_before: set[str] = set()  # These lists and queues were empty at the first step.
_sizes: dict[str, int] = {}  # They had so many entries when the first request finished. Some are filled only once.
_threads_before: set[int] = set()


def watch(root: Any) -> None:
    _roots.append(root)


def note_step(scheduled: Any) -> None:
    """Learn which requests begin and finish."""
    global _steps, _finished_count, _last_step
    if scheduled is _last_step:  # An engine that is its own worker tells of each step twice.
        return
    _last_step = scheduled
    if not _steps:
        _empty_before.update(name for name, held, _, _ in _containers() if isinstance(held, list | deque) and not held)
        _threads_before.update(thread.ident for thread in loop.threads)
    _steps += 1
    for new in scheduled.scheduled_new_reqs if len(_began) < _FOLLOWED_REQUESTS else ():
        if (number := request_number(new.req_id)) is not None:
            _began.setdefault(number, _steps)
    if scheduled.finished_req_ids:
        if not _finished_count:
            _sizes.update((name, len(held)) for name, held, _, _ in _containers() if name in _empty_before)
        _finished_count += len(scheduled.finished_req_ids)
        for number in _began.keys() & map(request_number, scheduled.finished_req_ids):
            _finished.setdefault(number, _steps)


def census() -> list[Event]:
    if _finished_count < _FEW:
        return []
    spec = this_process().spec
    found: list[tuple[Any, str, int, str | None]] = [*_sockets(), *_threads(), *_kept()]
    return [
        Grew(
            loop.now_ns,
            instance=spec.instance,
            process=spec.name,
            kind=kind,
            name=name,
            count=count,
            requests=_finished_count,
            where=where,
        )
        for kind, name, count, where in found
    ]


def _sockets() -> Iterator[tuple[str, str, int, str | None]]:
    groups = defaultdict(list)
    for use in pyzmq.open_sockets():
        groups[use.where, use.name].append(use)
    for (where, name), uses in groups.items():
        newest = max(use.opened for use in uses)
        if sum(use.opened < use.last_used < newest for use in uses) >= _FEW - 1:
            yield "sockets", name, len(uses), where


def _threads() -> Iterator[tuple[str, str, int, str | None]]:
    groups = defaultdict(set)
    for thread in loop.threads:
        if thread.handle and thread.ident not in _threads_before:
            is_pooled = getattr(getattr(thread.handle, "_target", None), "__name__", "") == "_worker"
            groups[thread.started_at].add(id(thread.handle._args[0]()) if is_pooled else thread.ident)
    for where, threads in groups.items():
        if len(threads) >= max(_FEW, _finished_count // 2):
            yield "threads", "threads", len(threads), where


def _kept() -> Iterator[tuple[str, str, int, str | None]]:
    for name, held, owner, attribute in _containers():
        if len(held) >= _FEW and not _has_limit(held):
            is_longer = name in _sizes and len(held) >= max(_sizes[name] + 1, _finished_count - 1)
            has_grown = is_longer and _is_a_trend(set(_finished))
            if has_grown or _is_a_trend(_requests_in(held)):
                yield "container", f"{type(owner).__name__}.{attribute}", len(held), _line_of(type(owner), attribute)


def _has_limit(held: Any) -> bool:
    limits = (value for name, value in getattr(held, "__dict__", {}).items() if "max" in name or "capacity" in name)
    return bool(getattr(held, "maxlen", None)) or any(isinstance(value, int) for value in limits)


def _is_a_trend(requests: set[int]) -> bool:
    if len(requests) < _FEW:
        return False
    ends = {_finished[number] for number in requests}
    return len(ends) > _LAST_STEPS or max(_began[number] for number in requests) > min(ends)


def _requests_in(held: Any) -> set[int]:
    entries = itertools.islice(held.items() if isinstance(held, dict) else held, _ENTRIES)
    parts = (part for entry in entries for part in (entry[:_WIDTH] if isinstance(entry, tuple) else [entry]))
    names = (name for part in parts for name in (part, *_fields(part).values()) if isinstance(name, str))
    return _finished.keys() & map(request_number, names)


def _fields(value: Any) -> dict[str, Any]:
    """Return the attributes of an object of the target's. Models and configs do not change with requests."""
    module = type(value).__module__
    is_known = module.partition(".")[0] in ("vllm", "vllm_ascend", "queue", *run_spec().connector_packages)
    if not is_known or module.startswith("vllm.config") or isinstance(value, torch.nn.Module):
        return {}
    fields: dict[str, Any] = getattr(value, "__dict__", {})
    return fields


def _containers() -> Iterator[tuple[str, Any, Any, str]]:
    """Yield each container's path, the container, and the object and the attribute that hold it."""
    from vllm.distributed import kv_transfer

    connectors = [kv_transfer.get_kv_transfer_group()] if kv_transfer.has_kv_transfer_group() else []
    pending = deque((type(root).__name__, root, root, "", 0) for root in (*connectors, *_roots))
    seen: set[int] = set()
    while pending:
        path, value, owner, attribute, depth = pending.popleft()
        if id(value) in seen or depth > _DEPTH:
            continue
        seen.add(id(value))
        if isinstance(value, _CONTAINERS):
            yield path, value, owner, attribute
            items = value.items() if isinstance(value, dict) else enumerate(value)
            if len(value) <= _WIDTH:
                inner = ((key, item) for key, item in items if request_number(str(key)) is None)
                pending.extend((f"{path}[{key}]", item, owner, attribute, depth + 1) for key, item in inner)
        else:
            is_queue = type(value).__module__ == "queue"
            for name, item in _fields(value).items():
                pending.append(
                    (f"{path}.{name}", item, *((owner, attribute) if is_queue else (value, name)), depth + 1)
                )


def _line_of(kind: type, attribute: str) -> str | None:
    """Return the line at which a class's constructor makes the attribute."""
    for base in kind.__mro__:
        code = getattr(vars(base).get("__init__"), "__code__", None)
        for each in dis.get_instructions(code) if code else ():
            if code and each.positions and (each.opname, each.argval) == ("STORE_ATTR", attribute):
                return locations.target_location(code.co_filename, each.positions.lineno)
    return None
