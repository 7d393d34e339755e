"""This module watches an engine core's steps, and charges them time."""

from typing import Any

from ascendsim.events import Event, ReuseDescribed
from ascendsim.guest.compat import adapters, cache_specs
from ascendsim.guest.engine import block_history, growth, kv_events, waits
from ascendsim.guest.engine.small_cache import SmallCache
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import full_cache, scheduler_output
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.upstream import patch, probe
from ascendsim.guest.npu.device import npu
from ascendsim.protocol import services

# An empty step must cost something: some engines poll for KV without ever sleeping.
_EMPTY_STEP_NS = 100_000
_OUTPUT_SHARE = 0.4  # of the scheduler's time
_BACK_OFF_AFTER_NS = 20_000_000
_SOONER_PAUSE = 8  # Data-parallel ranks run dummy batches until they next agree on a pause. A cut run has fewer.

_engine: Any = None
_small_cache: SmallCache | None = None


def watch(engine: Any) -> None:
    global _engine, _small_cache
    _engine = engine
    _small_cache = small_cache = SmallCache(engine)
    idle_since_ns: int | None = None
    if run_spec().cut and (interval := probe(engine, "dp_sync_interval")):
        engine.dp_sync_interval = max(1, interval // _SOONER_PAUSE)
    growth.watch(engine.scheduler)
    kv_events.watch(engine)
    block_history.watch(engine.scheduler)
    drafts = probe(engine.vllm_config.speculative_config, "num_speculative_tokens", 0)
    rules = cache_specs.reuse_rules(engine.scheduler)
    loop.record(ReuseDescribed(loop.now_ns, this_process().spec.instance, *rules, drafts))

    def execute_model(execute: Any, scheduled: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal idle_since_ns
        tokens = scheduled.total_num_scheduled_tokens
        scheduler_output.announce(scheduled)
        growth.note_step(scheduled)
        block_history.note_step(engine.scheduler, scheduled)
        small_cache.note_step(tokens)
        if tokens or scheduled.finished_req_ids:
            idle_since_ns = None
        elif idle_since_ns is None:
            idle_since_ns = loop.now_ns
        elif loop.now_ns - idle_since_ns > _BACK_OFF_AFTER_NS:
            loop.call(services.Processes.idle, idle_since_ns)
        if tokens:
            _pay("schedule", scheduled, 1 - _OUTPUT_SHARE)
        else:
            loop.sleep_ns(_EMPTY_STEP_NS)
        return execute(scheduled, *args, **kwargs)

    def update_from_output(update: Any, scheduled: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
        if scheduled.total_num_scheduled_tokens:
            _pay("output", scheduled, _OUTPUT_SHARE)
        block_history.note_output(engine.scheduler, output)
        return update(scheduled, output, *args, **kwargs)

    patch(engine.model_executor, "execute_model", execute_model)
    patch(engine.scheduler, "update_from_output", update_from_output)


def _pay(phase: str, scheduled: Any, share: float) -> None:
    device = run_spec().device
    with npu.timeline.during(phase):
        npu.timeline.spend(share * (device.schedule_us + device.request_us * len(scheduled.num_scheduled_tokens)))
    npu.timeline.settle()


def count_blocks() -> int | None:
    if _small_cache is None:
        return None
    if run_spec().has_own_clients and adapters.waits_for_a_step(_engine.scheduler):
        return 0  # The driver would send a settling request.
    return adapters.blocks_in_use(_engine.scheduler) - _small_cache.taken_blocks


def shrink_cache(tokens: int, requests: float, in_flight: int) -> None:
    if _small_cache:
        _small_cache.shrink(tokens, requests, in_flight)


def fill_cache() -> None:
    if _engine:
        full_cache.fill_once(_engine.scheduler)


def at_rest() -> list[Event]:
    return [*growth.census(), *kv_events.compare()]


def blocked_threads() -> list[Event]:
    of_requests = waits.of_requests(_engine.scheduler) if _engine else ()
    return [*waits.of_threads(__name__), *of_requests, *block_history.last_update()]
