"""A collective on phantoms does not wait for the other ranks. So each one is listed, for the check `collective`."""

import functools
import inspect
import math
import os
import zlib
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ascendsim.events import Collective, CollectivesIssued
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.operands import tensors_in
from ascendsim.guest.npu.races import accesses
from ascendsim.guest.shims.distributed import followers, groups

_WRAPPERS = ("vllm/distributed/", "vllm/utils/")

_EQUAL_SIZES = ("all_reduce", "broadcast", "all_gather_into_tensor", "reduce_scatter_tensor")
_USUAL_BUFFER_MIB = 200
_by_name: dict[str, Any] = {}
_buffer_mib: dict[Any, int] = {}  # The options of these groups overrule HCCL_BUFFSIZE.


def note_options(group: Any, options: Any) -> None:
    if size := (vars(options).get("hccl_config") or {}).get("hccl_buffer_size") if options else None:
        _buffer_mib[group] = size


def _buffer_bytes(group: Any) -> int:
    """Return what HCCL takes at a communicator's first use. It has one buffer to send from, and one to receive in."""
    usual = os.environ.get("HCCL_BUFFSIZE", "")
    return 2 * _buffer_mib.get(group, int(usual) if usual.isdecimal() else _USUAL_BUFFER_MIB) << 20


@functools.cache
def _identity(group: Any) -> tuple[str, tuple[int, ...]]:
    name = f"hccl:{zlib.crc32(repr(groups.of(group).name).encode()):x}"
    _by_name[name] = group
    return name, tuple(dist.get_process_group_ranks(group or dist.group.WORLD))


def take_buffers(group: Any) -> None:
    name, ranks = _identity(group)
    if len(ranks) > 1 and name not in npu.hccl_buffers:
        npu.hccl_buffers[name] = _buffer_bytes(group)
        npu.allocator.on_growth()


def _add(group: Any, op: str, size: str = "") -> None:
    name, ranks = _identity(group)
    if name not in npu.hccl_buffers:
        take_buffers(group)
    if this_process().spec.instance in run_spec().followed:
        ranks = _real_ones(ranks)
    if len(ranks) > 1 and loop.on_main_thread():
        callers = locations.callers()
        where = locations.first_relevant(callers)
        is_wrapped = where is not None and where.startswith(_WRAPPERS)
        caller = next((each for each in callers if not each.startswith(_WRAPPERS)), None) if is_wrapped else None
        npu.collectives.append(Collective(name, ranks, op, size, where, caller))


@functools.cache
def _real_ones(ranks: tuple[int, ...]) -> tuple[int, ...]:
    """Return the ranks whose calls must agree with this one's. A follower's calls are not compared."""
    if followers.is_follower(dist.get_rank()):
        return ()
    return tuple(rank for rank in ranks if not followers.is_follower(rank))


def listed(collective: Callable[..., Any], op: str) -> Callable[..., Any]:
    """Wrap one of our collectives. One on host tensors really waits, so it needs no list."""
    place = list(inspect.signature(getattr(dist, op)).parameters).index("group")

    @functools.wraps(collective)
    def call(*args: Any, **kwargs: Any) -> Any:
        first = tensors_in((*args, *kwargs.values()))[0]
        group = args[place] if place < len(args) else kwargs.get("group")
        if not first.is_cpu and not isinstance(group, groups.Group):
            _add(group, op, f"{math.prod(first.shape)} x {first.dtype}" if op in _EQUAL_SIZES else "")
        if not first.is_cpu:
            accesses.launch(op, tensors_in((*args, *kwargs.values())))
        return pass_on(collective, *args, **kwargs)

    return call


def communicator_name(backend: Any, *args: Any, **options: Any) -> str:
    """Return the name by which a native op, such as MC2's dispatch, is told its group."""
    own = (group for group in dist.distributed_c10d._world.pg_map if group._get_backend(torch.device("npu")) is backend)
    return _identity(next(own))[0]


def note_native_op(op: str, arguments: tuple[Any, ...]) -> None:
    for name in dict.fromkeys(value for value in arguments if isinstance(value, str) and value in _by_name):
        _add(_by_name[name], op)


def report() -> None:
    if npu.collectives and not npu.capturing:
        loop.record(
            CollectivesIssued(loop.now_ns, this_process().spec.instance, dist.get_rank(), tuple(npu.collectives))
        )
        npu.collectives = []
