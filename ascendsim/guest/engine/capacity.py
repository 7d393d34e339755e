"""This module records what an instance's memory holds. The figures are the target's own."""

import functools
from collections.abc import Sequence
from typing import Any

from vllm.v1.core import kv_cache_utils

from ascendsim.events import CapacityComputed, MemoryDivided
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.model.layers import Layer
from ascendsim.guest.npu import memory


def watch_engine() -> None:
    """Record the concurrency that the engine computes for its log."""
    compute = kv_cache_utils.get_max_concurrency_for_kv_cache_config

    @functools.wraps(compute)
    @attribution.transparent
    def recording(vllm_config: Any, *args: Any, **kwargs: Any) -> Any:
        concurrency, length = compute(vllm_config, *args, **kwargs), vllm_config.model_config.max_model_len
        loop.record(CapacityComputed(loop.now_ns, this_process().spec.instance, length, float(concurrency)))
        return concurrency

    kv_cache_utils.get_max_concurrency_for_kv_cache_config = recording


def record_memory(weights_bytes: int, layers: Sequence[Layer]) -> None:
    stores = {memory.backing(cache.tensor) for layer in layers for cache in layer.caches}
    sizes = weights_bytes, sum(store.nbytes for store in stores if store)
    loop.record(MemoryDivided(loop.now_ns, this_process().spec.instance, *sizes))
