"""This module reports what the real Mooncake moves. Its classes are replaced by subclasses that pass each call on."""

import copy
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ascendsim import mocks
from ascendsim.events import MoveEnded, MoveKind, MoveStarted, PoolJoined
from ascendsim.guest.instrument import attribution, mooncake_ports
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.user_mocks import mock_method
from ascendsim.interfaces import Transfer
from ascendsim_backend.messages import SegmentLent
from ascendsim_backend.probe import faults

_NO_SPACE, _HAS_LEASE, _TRANSFER_FAILED = -200, -706, -800
_USUAL_TIMEOUT_S, _LONGEST_LEASE_S = 30, 60
# For each method: what it does, and which of its arguments holds the sizes.
_ENGINE: dict[str, tuple[MoveKind, int | None]] = {
    f"{batch}transfer_sync_{way}{arrays}": ("transfer", 3)
    for batch, arrays in (("", ""), ("batch_", ""), ("batch_", "_arrays"))
    for way in ("read", "write")
}
_STORE: dict[str, tuple[MoveKind, int | None]] = {
    **dict.fromkeys(("batch_is_exist", "batch_put_session_start", "batch_get_session_start"), ("pool-lookup", None)),
    **{f"batch_put_from{form}": ("pool-write", 2) for form in ("", "_multi_buffers", "_multi_buffer_ranges")},
    **{f"batch_get_into{form}": ("pool-read", 2) for form in ("", "_multi_buffers", "_multi_buffer_ranges")},
    "batch_put_session_end": ("pool-write", None),
}


def watch_engine(module: Any) -> None:
    def initialize(engine: Any, *args: Any, **kwargs: Any) -> Any:
        visible, index = os.environ.get("ASCEND_RT_VISIBLE_DEVICES"), _device_index()
        mooncake_ports.announce(int(visible.split(",")[index]) if visible else index)
        return pass_on(real.initialize, engine, *args, **kwargs)

    real = module.TransferEngine
    module.TransferEngine = _watched(real, _ENGINE, functools.wraps(real.initialize)(initialize))


def watch_store(module: Any) -> None:
    def setup(store: Any, *args: Any, **kwargs: Any) -> Any:
        size = args[2] if len(args) > 2 else kwargs.get("global_segment_size", 0)
        this_process().emit(SegmentLent, size_bytes=int(size))
        this_process().emit(PoolJoined, instance=this_process().spec.instance, pool="mooncake")  # a run has one master
        return pass_on(real.setup, store, *args, **kwargs)

    real = module.MooncakeDistributedStore
    module.MooncakeDistributedStore = _watched(real, _STORE, functools.wraps(real.setup)(setup))


def _device_index() -> int:
    import torch_npu

    name = this_process().spec.name
    if "engine" in name or "worker" in name:
        return int(torch_npu.npu.current_device())
    return 0


def _watched(real: type, moves: dict[str, tuple[MoveKind, int | None]], opening: Callable[..., Any]) -> type:
    """Return a subclass of Mooncake's class that reports each of the `moves`, and that has the method `opening`."""
    methods = {name: _moving(getattr(real, name), name, *move) for name, move in moves.items() if hasattr(real, name)}
    return type(real.__name__, (real,), methods | {opening.__name__: opening, "__module__": real.__module__})


def _moving(method: Callable[..., Any], name: str, kind: MoveKind, sizes_at: int | None) -> Callable[..., Any]:
    """Wrap a method of Mooncake, so that it reports its start and its end, and suffers the faults that are due."""

    @functools.wraps(method)
    def move(owner: Any, *args: Any, **kwargs: Any) -> Any:
        size = _total(args[sizes_at]) if sizes_at is not None and len(args) > sizes_at else 0
        this_process().emit(MoveStarted, instance=this_process().spec.instance, kind=kind, peer=None, size_bytes=size)
        codes: Any = -1
        try:
            call = functools.partial(pass_on, method, owner, **kwargs)
            if kind == "transfer":
                codes = _transfer(call, name, *args)
            else:
                codes = (_failure(owner, kind, args[0]) if sizes_at is not None and args else None) or call(*args)
            return codes
        finally:
            errors = {code for code in (codes if isinstance(codes, list) else [codes]) if code < 0}
            this_process().emit(
                MoveEnded,
                instance=this_process().spec.instance,
                kind=kind,
                ok=not errors,
                is_full=errors == {_NO_SPACE},
            )

    return move


def _failure(store: Any, kind: MoveKind, keys: list[str]) -> list[int] | None:
    """Carry out the faults of a pool's read or write. Return its codes, if it must fail."""
    due = faults.draw(kind)
    time.sleep(sum(fault.seconds for fault in due.values()))
    if kind == "pool-write" and faults.lasting("store-full"):
        return [_NO_SPACE] * len(keys)
    until_s = time.monotonic() + _LONGEST_LEASE_S
    if "store-evict" in due:
        for key in keys:  # The lookup has leased the keys, so the read is held up until the leases end.
            while store.remove(key) == _HAS_LEASE and time.monotonic() < until_s:
                time.sleep(0.1)
    return [_TRANSFER_FAILED] * len(keys) if due.keys() & {"store-error", "store-write-error"} else None


def _transfer(call: Callable[..., int], name: str, *args: Any) -> int:
    """Carry out a transfer, with the faults that are due for it. Return Mooncake's code."""
    due = faults.draw("transfer")
    is_batch = name.startswith("batch")
    delay_s = due["transfer-delay"].seconds if "transfer-delay" in due else 0
    timeout_s = float(os.environ.get("MC_TRANSFER_TIMEOUT") or _USUAL_TIMEOUT_S)
    if delay_s > timeout_s:  # Mooncake gives up, and does not cancel what is under way.
        threading.Timer(delay_s, call, copy.deepcopy(args)).start()
    time.sleep(min(delay_s, timeout_s))
    partial = due.get("transfer-partial")
    if partial and is_batch:
        count = int(len(args[1]) * partial.share)
        if count:
            call(args[0], *(each[:count] for each in args[1:4]))
    if delay_s > timeout_s or partial or "transfer-error" in due:
        return -1
    if is_batch and "transfer" in run_spec().mocks:
        return _through_mock(functools.partial(call, args[0]), "write" in name, *args[1:4])
    return call(*args)


def _total(sizes: Any) -> int:
    return sum(map(_total, sizes)) if isinstance(sizes, Iterable) else int(sizes)


@dataclass(frozen=True)
class _Segment:
    """This is one contiguous piece of a transfer, as a user's mock sees it. `copy` really transfers it."""

    size_bytes: int
    copy: Callable[[], bool]


def _through_mock(move: Callable[..., int], write: bool, local: Any, remote: Any, sizes: Any) -> int:
    """Run a transfer through the user's mock.

    Each segment that it copies is a real transfer. The peer's name is unknown.
    """

    def segment(*span: int) -> _Segment:
        return _Segment(span[2], lambda: move(*([value] for value in span)) == 0)

    ends = (this_process().spec.instance, "") if write else ("", this_process().spec.instance)
    transfer = Transfer(*ends, list(map(segment, local, remote, sizes)))
    try:
        time.sleep(mock_method("transfer", mocks.Fabric, "seconds")(transfer))
        return int(mock_method("transfer", mocks.Fabric, "complete")(transfer))
    except Exception:
        attribution.mock_failed("transfer", repr(sys.exception()))
