"""This module provides the collectives of `torch.distributed`, without threads or sockets.

HCCL and gloo both become torch's fake process group.

A collective on phantoms has nothing to move. A collective on real values or on KV waits for the other ranks, in
virtual time. The fake group would leave garbage in the result, so a collective that is not modelled is a gap.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeProcessGroup

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.shims.distributed import followers, groups, issued
from ascendsim.guest.shims.distributed.tcp_store import TCPStore
from ascendsim.protocol.oracle import Hashes

_ON_PHANTOMS_ONLY = ("reduce_scatter", "all_to_all", "reduce", "gather", "scatter")

_ON_THE_DEVICE = (
    *_ON_PHANTOMS_ONLY,
    "all_reduce",
    "reduce_scatter_tensor",
    "broadcast",
    "all_gather",
    "all_gather_into_tensor",
    "all_to_all_single",
)
_ON_ACTIVATIONS = ("all_to_all", "reduce", "gather", "scatter")


class _Work:
    """An asynchronous collective returns this. `wait` does whatever is left to do."""

    def __init__(self, rest: Callable[[], None] | None = None) -> None:
        self._rest = rest

    def wait(self, timeout: Any = None) -> bool:
        rest, self._rest = self._rest, None
        if rest:
            rest()
        return True

    is_completed = wait


def _has_values(name: str, *tensors: torch.Tensor) -> bool:
    """Return whether a collective must really move its tensors' values."""
    if any(map(memory.holds_kv, tensors)):
        unsupported(f"the collective {name} on KV")
    if any(map(memory.is_phantom, tensors)):
        return False
    if npu.scope == "model" and not tensors[0].is_cpu and (npu.queue.recording or name.startswith(_ON_ACTIVATIONS)):
        for tensor in tensors:  # Small or quantised activations are real memory, but their values do not matter.
            memory.mark_made_up(tensor)
        return False
    if npu.queue.recording:
        unsupported(f"the collective {name} on bookkeeping inside a graph")
    return True


def _unpacked(raw: bytes, like: torch.Tensor) -> torch.Tensor:
    return torch.frombuffer(bytearray(raw), dtype=like.dtype).view(like.shape) if raw else memory.host(like)


def _gathered(tensor: torch.Tensor, group: Any) -> list[torch.Tensor]:
    issued.report()  # This rank may now wait for ever.
    return [_unpacked(raw, tensor) for raw in groups.of(group).exchange(memory.raw_bytes(tensor))]


def _peer(rank: int | None, group: Any, in_group: int | None) -> int:
    if in_group is not None or isinstance(group, groups.Group):
        return (rank or 0) if in_group is None else in_group
    return dist.get_group_rank(group or dist.group.WORLD, rank or 0)


def _reduced(tensor: torch.Tensor, op: Any, group: Any) -> torch.Tensor:
    reductions = {dist.ReduceOp.SUM: torch.sum, dist.ReduceOp.MAX: torch.amax, dist.ReduceOp.MIN: torch.amin}
    if op not in reductions:
        unsupported(f"a reduction with {op}")
    return reductions[op](torch.stack(_gathered(tensor, group)), dim=0)


def all_reduce(tensor: torch.Tensor, op: Any = dist.ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Any:
    if _has_values("all_reduce", tensor):
        memory.host(tensor).copy_(_reduced(tensor, op, group))
    return _Work() if async_op else None


def reduce_scatter_tensor(
    output: torch.Tensor, input: torch.Tensor, op: Any = dist.ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Any:
    if _has_values("reduce_scatter_tensor", output, input):
        memory.host(output).copy_(_reduced(input, op, group).view(-1, *output.shape)[groups.of(group).index])
    return _Work() if async_op else None


def broadcast(
    tensor: torch.Tensor,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Any:
    # Token ids that one rank has made up may be a phantom there, while the other ranks wait for real ones.
    is_bookkeeping = tensor.dtype in (torch.int32, torch.int64) and npu.scope == "runner" and not npu.queue.recording
    if memory.holds_kv(tensor) and memory.is_cache(tensor) and tensor.is_contiguous():
        npu.queue.launch(lambda: _broadcast_cells(tensor, group, _peer(src, group, group_src)))
    elif _has_values("broadcast", tensor) or is_bookkeeping:
        raw = groups.of(group).broadcast(memory.raw_bytes(tensor), _peer(src, group, group_src))
        if not memory.is_phantom(tensor):
            memory.host(tensor).copy_(_unpacked(raw, tensor))
    return _Work() if async_op else None


def _broadcast_cells(tensor: torch.Tensor, group: Any, source: int) -> None:
    """Copy a part of a KV cache to the other ranks. Most of it is empty, so only what was written is sent."""
    store, members, granule = memory.backing(tensor), groups.of(group), memory.granule_bytes()
    assert store is not None
    cells, first = store.ensure_cells(), tensor.storage_offset() * tensor.element_size() // granule
    runs, is_source = store.written_runs(first, tensor.nbytes // granule), members.index == source
    own = [(run.start - first, cells[run.start : run.stop].copy()) for run in runs] if is_source else None
    pieces = members.broadcast(own, source)
    if not is_source:
        for run in runs:
            cells[run.start : run.stop] = 0
        for offset, piece in pieces:
            cells[first + offset :][: len(piece)] = piece
            store.mark_written(first + offset, len(piece) - 1)


def all_gather(tensor_list: list[torch.Tensor], tensor: torch.Tensor, group: Any = None, async_op: bool = False) -> Any:
    if _has_values("all_gather", tensor, *tensor_list):
        for out, part in zip(tensor_list, _gathered(tensor, group), strict=True):
            memory.host(out).copy_(part)
    return _Work() if async_op else None


def all_gather_into_tensor(
    output_tensor: torch.Tensor, input_tensor: torch.Tensor, group: Any = None, async_op: bool = False
) -> Any:
    if memory.holds_kv(input_tensor):  # These are hidden states that carry the oracle's hashes.
        memory.cells(output_tensor, writing=True)
        npu.queue.launch(lambda: _gather_cells(output_tensor, input_tensor, group))
    elif _has_values("all_gather_into_tensor", output_tensor, input_tensor):
        memory.host(output_tensor).copy_(torch.stack(_gathered(input_tensor, group)).view(output_tensor.shape))
        if memory.is_made_up(input_tensor):
            memory.mark_made_up(output_tensor)
    return _Work() if async_op else None


def _gather_cells(output: torch.Tensor, own: torch.Tensor, group: Any) -> None:
    members = groups.of(group)
    parts = members.exchange(memory.cells(own).copy())
    if followers.are_apart(members.ranks):
        for index, rank in enumerate(members.ranks):
            if followers.is_follower(rank):
                parts[index] = _with_hashes(parts[index], followers.hashes_from(index * len(own), len(own)))
    memory.store_cells(output, np.concatenate(parts).reshape(*output.shape[:-1], -1))


def _with_hashes(cells: Any, hashes: Hashes) -> Any:
    """Return a copy of some hidden states, whose first rows carry these hashes."""
    changed = cells.copy()
    changed[: len(hashes), : hashes.itemsize] = hashes[:, None].view(np.uint8)
    return changed


def all_to_all_single(
    output: torch.Tensor,
    input: torch.Tensor,
    output_split_sizes: Any = None,
    input_split_sizes: Any = None,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    if memory.holds_kv(input) and not (output_split_sizes or input_split_sizes):  # a connector re-lays out heads
        ranks = groups.of(group)
        shares = [np.split(cells, ranks.count)[ranks.index] for cells in ranks.exchange(memory.cells(input).copy())]
        memory.store_cells(output, np.concatenate(shares))
    elif _has_values("all_to_all_single", output, input):
        unsupported("the collective all_to_all_single on real values")
    return _Work() if async_op else None


def isend(
    tensor: torch.Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None
) -> _Work:
    raw = memory.raw_bytes(tensor) if _has_values("send", tensor) else b""
    groups.of(group).post(raw, [_peer(dst, group, group_dst)], tag)
    return _Work()


def irecv(
    tensor: torch.Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None
) -> _Work:
    def land() -> None:
        members, peer = groups.of(group), _peer(src, group, group_src)
        if followers.are_apart(members.ranks[peer : peer + 1]):  # A follower sends no experts.
            return
        if (raw := members.take(peer, tag)) and not memory.is_phantom(tensor):
            memory.host(tensor).copy_(_unpacked(raw, tensor))

    if src is None and group_src is None:
        unsupported("a receive from any rank")
    return _Work(land)


@dataclass
class P2POp:
    """This is one send or receive of `batch_isend_irecv`."""

    op: Callable[..., _Work]
    tensor: torch.Tensor
    peer: int | None = None
    group: Any = None
    tag: int = 0
    group_peer: int | None = None


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[_Work]:
    return [each.op(each.tensor, each.peer, each.group, each.tag, each.group_peer) for each in p2p_op_list]


def send(*args: Any, **kwargs: Any) -> None:
    isend(*args, **kwargs)


def recv(tensor: torch.Tensor, src: int | None = None, *args: Any, **kwargs: Any) -> int | None:
    irecv(tensor, src, *args, **kwargs).wait()
    return src


def barrier(group: Any = None, async_op: bool = False, **options: Any) -> Any:
    groups.of(group).exchange(None)
    return _Work() if async_op else None


def broadcast_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> None:
    object_list[:] = groups.of(group).broadcast(list(object_list), _peer(src, group, group_src))


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    object_list[:] = groups.of(group).exchange(obj)


def gather_object(obj: Any, object_gather_list: Any = None, dst: Any = None, group: Any = None, **options: Any) -> None:
    gathered = groups.of(group).exchange(obj)
    if object_gather_list is not None:
        object_gather_list[:] = gathered


def _on_phantoms_only(name: str) -> Callable[..., Any]:
    def collective(*args: Any, **kwargs: Any) -> Any:
        given = [
            item for value in (*args, *kwargs.values()) for item in (value if isinstance(value, list) else [value])
        ]
        if _has_values(name, *(item for item in given if isinstance(item, torch.Tensor))):
            unsupported(f"the collective {name} on real values")
        return _Work()

    return collective


def stateless_group(host: str, port: int, rank: int, world_size: int, *args: Any, **options: Any) -> Any:
    """Replace vLLM's process group that lives outside torch's world. Data-parallel engines agree through one."""
    group = groups.Group(groups.rendezvous(f"tcp://{host}:{port}"), rank, world_size)
    group.exchange(None)
    return (group, dist.HashStore()) if options.get("return_store") else group


def _send_method(group: Any, tensors: Sequence[torch.Tensor], rank: int, tag: int) -> _Work:
    return isend(tensors[0], group=group, tag=tag, group_dst=rank)


def _recv_method(group: Any, tensors: Sequence[torch.Tensor], rank: int, tag: int) -> _Work:
    return irecv(tensors[0], group=group, tag=tag, group_src=rank)


def install() -> None:
    init, make_group, is_available = dist.init_process_group, dist.new_group, dist.is_backend_available

    def init_process_group(
        backend: Any = None, init_method: str | None = None, world_size: int = -1, rank: int = -1, **options: Any
    ) -> None:
        if options.get("device_id") is not None and options["device_id"].type == "cuda":
            unsupported("a process group that is bound to a CUDA device")
        store = options.get("store")
        if init_method in (None, "env://") and store is None and "MASTER_PORT" in os.environ:
            init_method = f"tcp://{os.environ.get('MASTER_ADDR')}:{os.environ['MASTER_PORT']}"
        world_size = world_size if world_size > 0 else int(os.environ.get("WORLD_SIZE", 1))
        rank = rank if rank >= 0 else int(os.environ.get("RANK", 0))
        groups.enter_world(f"tcp://{store.host}:{store.port}" if isinstance(store, TCPStore) else init_method)
        init("fake", store=dist.HashStore(), world_size=world_size, rank=rank)

    def new_group(ranks: Any = None, *args: Any, pg_options: Any = None, **options: Any) -> Any:
        issued.note_options(group := make_group(ranks, backend="fake"), pg_options)
        return group

    dist.Backend.register_backend(
        "fake",
        lambda group, options: FakeProcessGroup._create_internal(group.group_rank, group.group_size),
        extended_api=True,
        devices=["cpu", "npu"],
    )
    FakeProcessGroup.get_hccl_comm_name = issued.communicator_name
    for kind in (dist.ProcessGroup, groups.Group):
        kind.send, kind.recv = _send_method, _recv_method  # type: ignore[union-attr]
    for name in ("allreduce", "allgather", "broadcast"):
        setattr(dist.ProcessGroup, name, lambda *args, name=name, **options: unsupported(f"ProcessGroup.{name}"))
    modelled = (
        all_reduce, broadcast, all_gather, all_gather_into_tensor, all_to_all_single, isend, irecv, send, recv, barrier,
        broadcast_object_list, all_gather_object, gather_object, init_process_group, P2POp, batch_isend_irecv,
        reduce_scatter_tensor, new_group,
    )  # fmt: skip
    own = {each.__name__: each for each in modelled} | {name: _on_phantoms_only(name) for name in _ON_PHANTOMS_ONLY}
    vars(dist).update(
        own | {name: issued.listed(own[name], name) for name in _ON_THE_DEVICE},
        **{name: lambda *a, name=name, **k: unsupported(name) for name in ("send_object_list", "recv_object_list")},
        monitored_barrier=barrier,
        is_hccl_available=lambda: True,
        is_backend_available=lambda backend: backend == "hccl" or is_available(backend),
        # These two open native sockets, which the audit hook cannot see.
        TCPStore=TCPStore,
        rendezvous=lambda *args, **options: unsupported("torch.distributed.rendezvous"),
    )
