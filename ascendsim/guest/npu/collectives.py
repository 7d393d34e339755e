"""`torch.distributed` without threads or sockets. HCCL and gloo both become torch's fake process group.

A collective on phantoms has nothing to move. One on real values goes through the coordinator, and waits for the
other ranks in virtual time. The fake group would leave garbage in the result, so one that is not modelled is a gap.
"""

import pickle
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeProcessGroup

from ascendsim.guest import kernel
from ascendsim.guest.gaps import Bundle, gap
from ascendsim.guest.npu import memory, streams
from ascendsim.guest.npu.placeholders import placeholder

_calls: Counter[Any] = Counter()
_DONE = Bundle(wait=lambda timeout=None: True, is_completed=lambda: True)
_ON_PHANTOMS_ONLY = (
    "reduce_scatter_tensor", "reduce_scatter", "all_to_all", "all_to_all_single", "reduce", "gather", "scatter",
    "send", "recv", "isend", "irecv",
)  # fmt: skip


def exchange(value: Any, group: Any = None) -> list[Any]:
    """Every rank's value, in the group's order."""
    ranks = tuple(dist.get_process_group_ranks(group or dist.group.WORLD))
    if len(ranks) == 1:
        return [value]
    key = ranks, (group or dist.group.WORLD).group_name
    _calls[key] += 1
    gathered = kernel.call("group.all_gather", (key, _calls[key]), dist.get_rank(), len(ranks), pickle.dumps(value))
    return [pickle.loads(blob) for blob in gathered]


def _has_values(name: str, *tensors: torch.Tensor) -> bool:
    if any(map(memory.holds_kv, tensors)):
        gap(f"the collective {name} on KV")
    if any(map(memory.is_phantom, tensors)):
        return False
    if streams.recording():
        gap(f"the collective {name} on bookkeeping inside a graph")
    return True


def _gathered(tensor: torch.Tensor, group: Any) -> list[torch.Tensor]:
    mine = memory.host(tensor).contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    return [
        torch.frombuffer(bytearray(raw), dtype=tensor.dtype).view(tensor.shape) if raw else memory.host(tensor)
        for raw in exchange(mine, group)
    ]


def _source(src: int | None, group: Any, group_src: int | None) -> int:
    return group_src if group_src is not None else dist.get_group_rank(group or dist.group.WORLD, src or 0)


def all_reduce(tensor: torch.Tensor, op: Any = dist.ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Any:
    if _has_values("all_reduce", tensor):
        reductions = {dist.ReduceOp.SUM: torch.sum, dist.ReduceOp.MAX: torch.amax, dist.ReduceOp.MIN: torch.amin}
        if op not in reductions:
            gap(f"all_reduce with {op}")
        memory.host(tensor).copy_(reductions[op](torch.stack(_gathered(tensor, group)), dim=0))
    return _DONE if async_op else None


def broadcast(
    tensor: torch.Tensor,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Any:
    if _has_values("broadcast", tensor):
        memory.host(tensor).copy_(_gathered(tensor, group)[_source(src, group, group_src)])
    return _DONE if async_op else None


def all_gather(tensor_list: list[torch.Tensor], tensor: torch.Tensor, group: Any = None, async_op: bool = False) -> Any:
    if _has_values("all_gather", tensor, *tensor_list):
        for out, part in zip(tensor_list, _gathered(tensor, group), strict=True):
            memory.host(out).copy_(part)
    return _DONE if async_op else None


def all_gather_into_tensor(
    output_tensor: torch.Tensor, input_tensor: torch.Tensor, group: Any = None, async_op: bool = False
) -> Any:
    if _has_values("all_gather_into_tensor", output_tensor, input_tensor):
        memory.host(output_tensor).copy_(torch.stack(_gathered(input_tensor, group)).view(output_tensor.shape))
    return _DONE if async_op else None


def barrier(group: Any = None, async_op: bool = False, **options: Any) -> Any:
    exchange(None, group)
    return _DONE if async_op else None


def broadcast_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> None:
    source = _source(src, group, group_src)
    if dist.get_rank(group) == source:
        exchange(object_list, group)
    else:
        object_list[:] = exchange(None, group)[source]


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    object_list[:] = exchange(obj, group)


def _on_phantoms_only(name: str) -> Callable[..., Any]:
    def collective(*args: Any, **kwargs: Any) -> Any:
        given = [
            item for value in (*args, *kwargs.values()) for item in (value if isinstance(value, list) else [value])
        ]
        if _has_values(name, *(item for item in given if isinstance(item, torch.Tensor))):
            gap(f"the collective {name} on real values")
        return _DONE

    return collective


def install() -> None:
    init, new_group, is_available = dist.init_process_group, dist.new_group, dist.is_backend_available
    dist.Backend.register_backend(
        "fake",
        lambda group, options: FakeProcessGroup._create_internal(group.group_rank, group.group_size),
        extended_api=True,
        devices=["cpu", "npu"],
    )
    modelled = (
        all_reduce,
        broadcast,
        all_gather,
        all_gather_into_tensor,
        barrier,
        broadcast_object_list,
        all_gather_object,
    )
    vars(dist).update(
        {function.__name__: function for function in modelled},
        **{name: _on_phantoms_only(name) for name in _ON_PHANTOMS_ONLY},
        **{
            name: lambda *a, name=name, **k: gap(name)
            for name in ("gather_object", "send_object_list", "recv_object_list")
        },
        monitored_barrier=barrier,
        is_hccl_available=lambda: True,
        is_backend_available=lambda backend: backend == "hccl" or is_available(backend),
        init_process_group=lambda backend=None, init_method=None, world_size=1, rank=0, **options: init(
            "fake", store=dist.HashStore(), world_size=world_size, rank=rank
        ),
        new_group=lambda ranks=None, *args, **options: new_group(ranks, backend="fake"),
        # These two open native sockets, which the audit hook cannot see.
        TCPStore=placeholder("torch.distributed.TCPStore"),
        rendezvous=lambda *args, **options: gap("torch.distributed.rendezvous"),
    )
