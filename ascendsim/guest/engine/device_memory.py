"""This module follows what a worker holds on its device, and reports each new peak. See docs/memory.md."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from ascendsim.events import DeviceClaimed, MemoryDivided, MemoryUse
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.upstream import after
from ascendsim.guest.instrument.wrapping import WARM_UP_CALLS
from ascendsim.guest.model.layers import Layer
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.segments import Segments
from ascendsim.guest.runners import experts, light_costs
from ascendsim.guest.torch_backend import torch_api

# docs/memory.md has the public logs that these three figures come from.
_KERNEL_BYTES = 96 << 20  # Kernels are loaded into the device as they are first used.
_GRAPH_WORKSPACE_BYTES = 256 << 20
_GRAPH_BYTES_PER_LAYER = 128 << 10

_SMALLEST_CHANGE_BYTES = 16 << 20
_START_CALLS = ("load_model", "initialize_from_config", *WARM_UP_CALLS)
_STEP_CALLS = ("execute_model", "sample_tokens", "execute_dummy_batch")


class DeviceMemory:
    """This class sorts one worker's memory into weights, KV, activations and the rest."""

    def __init__(self) -> None:
        self._weights_bytes = self._kv_bytes = 0
        self._largest_batch_bytes = 0  # The profile run has measured so many bytes of activations.
        self._reported_bytes = 0
        self._overflowed_at: str | None = None

    @contextlib.contextmanager
    def loading(self, worker: Any) -> Iterator[None]:
        """Count what is allocated in this context as weights."""
        allocator, config = npu.allocator, worker.vllm_config
        if "expandable_segments:True" not in os.environ.get("PYTORCH_NPU_ALLOC_CONF", "").replace(" ", ""):
            allocator.segments = Segments()
        allocator.on_growth = self._find_overflow
        before_bytes = allocator.allocated_bytes
        yield
        experts.count_as_at_full_size(worker.model_runner)
        self._weights_bytes = allocator.allocated_bytes - before_bytes
        npu.context_bytes += _KERNEL_BYTES
        layers = run_spec().shape.layers // config.parallel_config.pipeline_parallel_size
        largest_graph = max(config.compilation_config.cudagraph_capture_sizes or [0])
        npu.graph_pool_bytes = _GRAPH_WORKSPACE_BYTES + light_costs.activation_bytes(config, largest_graph)
        npu.bytes_per_graph = layers * _GRAPH_BYTES_PER_LAYER

    def watch_profile(self, runner: Any) -> None:
        after(runner, "profile_run", self._count_largest_batch)

    def _count_largest_batch(self, runner: Any) -> None:
        self._largest_batch_bytes = npu.allocator.highest_bytes - npu.allocator.allocated_bytes
        self._claim(self._largest_batch_bytes)

    def count_cache(self, layers: Sequence[Layer]) -> None:
        stores = {memory.backing(cache.tensor) for layer in layers for cache in layer.caches}
        self._kv_bytes = sum(store.nbytes for store in stores if store)
        loop.record(MemoryDivided(loop.now_ns, this_process().spec.instance, self._weights_bytes, self._kv_bytes))
        npu.allocator.freeze_segments()

    def after_call(self, name: str) -> None:
        """Report the worker's memory after one of its methods, if it has grown.

        Of the start, only the profile run's activations count. The target may survive a warm-up that does not fit.
        """
        allocator = npu.allocator
        if not self._weights_bytes:
            return
        activation_bytes = allocator.highest_bytes - allocator.allocated_bytes
        if name in _STEP_CALLS:
            if npu.used_bytes + activation_bytes > self._reported_bytes + _SMALLEST_CHANGE_BYTES:
                self._claim(activation_bytes)
        elif name in _START_CALLS:
            self._claim(0)
            allocator.highest_bytes = allocator.allocated_bytes

    def _find_overflow(self) -> None:
        if not self._overflowed_at and npu.used_bytes > run_spec().device.usable_bytes:
            self._overflowed_at = locations.here()

    def _claim(self, activation_bytes: int) -> None:
        spec, usable_bytes = this_process().spec, run_spec().device.usable_bytes
        other_tensors = npu.allocator.allocated_bytes - self._weights_bytes - self._kv_bytes
        use = MemoryUse(
            weights_bytes=self._weights_bytes + min(other_tensors, 0),  # The target may free some after the load.
            kv_bytes=self._kv_bytes,
            activation_bytes=activation_bytes,
            graph_bytes=npu.graph_bytes,
            buffer_bytes=sum(npu.hccl_buffers.values()),
            other_bytes=max(other_tensors, 0) + npu.allocator.stranded_bytes,
            beside_torch_bytes=npu.context_bytes,
        )
        self._reported_bytes = sum(use)
        if self._reported_bytes <= usable_bytes:  # What overflowed was not counted, such as a cut rank's extra experts.
            self._overflowed_at = None
        claim = DeviceClaimed(
            loop.now_ns,
            instance=spec.instance,
            process=spec.name,
            host=spec.host,
            device=torch_api.physical_device(),
            hbm_bytes=usable_bytes,
            use=use,
            largest_batch_bytes=self._largest_batch_bytes,
            where=self._overflowed_at,
        )
        loop.record(claim)
