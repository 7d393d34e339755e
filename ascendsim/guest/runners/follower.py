"""This module turns a worker into a follower, which runs the light runner beside real ranks. See docs/check.md."""

from dataclasses import replace
from typing import Any

import torch.distributed as dist

from ascendsim.events import FollowerStarted
from ascendsim.guest.compat import adapters
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.upstream import patch
from ascendsim.guest.npu.device import npu
from ascendsim.guest.shims.distributed import followers, groups


def choose_runner() -> None:
    """Give this worker the light runner, if its rank is a follower. Call this before the model is loaded."""
    if followers.is_follower(dist.get_rank()):
        process = this_process()
        process.spec = replace(process.spec, run=replace(process.spec.run, runner="light"))
        loop.record(FollowerStarted(loop.now_ns, instance=process.spec.instance, process=process.spec.name))


def share_memory_profile(worker: Any) -> None:
    """Let the followers take the memory that their leader has measured. Only a real rank has a real profile run."""

    def determine_available_memory(measure: Any) -> Any:
        world, rank = groups.of(adapters.rank_group("world").cpu_group), dist.get_rank()
        if followers.is_follower(rank):
            available, npu.allocator.allocated_bytes, npu.hccl_buffers = world.take(followers.leader_of(rank), "memory")
            return available
        available = measure()
        if own := [each for each in range(world.count) if each != rank == followers.leader_of(each)]:
            world.post((available, npu.allocator.allocated_bytes, npu.hccl_buffers), own, "memory")
        return available

    if this_process().spec.instance in run_spec().followed:
        patch(worker, "determine_available_memory", determine_available_memory)
