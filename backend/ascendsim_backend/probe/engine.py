"""This module watches an engine core's steps and blocks."""

import sys
import threading
from typing import Any

from ascendsim.guest.compat import adapters
from ascendsim.guest.instrument import full_cache, locations, scheduler_output
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.upstream import patch
from ascendsim.guest.instrument.wrapping import guard_engine
from ascendsim_backend.messages import EngineStarted
from ascendsim_backend.probe import faults

_engine: Any = None


def watch(module: Any) -> None:
    guard_engine(module, _started)


def _started(engine: Any) -> None:
    global _engine
    _engine, config = engine, engine.vllm_config

    def execute_model(execute: Any, scheduled: Any, *args: Any, **kwargs: Any) -> Any:
        scheduler_output.announce(scheduled)
        if (plan := faults.shared()) and plan.draw(f"step/{this_process().spec.instance}"):
            full_cache.fill_once(engine.scheduler)
        return execute(scheduled, *args, **kwargs)

    patch(engine.model_executor, "execute_model", execute_model)
    cache, dtype = config.cache_config, str(config.model_config.dtype).removeprefix("torch.")
    this_process().emit(
        EngineStarted,
        instance=this_process().spec.instance,
        block_size=cache.block_size,
        blocks=cache.num_gpu_blocks or 0,
        dtype=dtype,
    )


def count_blocks() -> int | None:
    return None if _engine is None else adapters.blocks_in_use(_engine.scheduler)


def blocked() -> tuple[str, str] | None:
    """Report a main thread that waits outside vLLM's own plumbing. Such a thread blocks its whole instance."""
    where = locations.first_relevant(locations.callers(sys._current_frames().get(threading.main_thread().ident or 0)))
    idle = where is None or locations.is_plumbing(where) or where.startswith("vllm/entrypoints/")
    return None if idle else (this_process().spec.name, str(where))
