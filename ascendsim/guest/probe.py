"""Watches an engine core's steps, and charges them time. It changes nothing that the engine does."""

from typing import Any

from ascendsim.events import Event, ThreadBlocked
from ascendsim.guest import adapters, blame, kernel, places, schedules, this
from ascendsim.guest.npu import timeline

# An empty step must cost something: some engines poll for KV without ever sleeping.
_EMPTY_STEP_NS = 100_000
_OUTPUT_SHARE = 0.4  # of the scheduler's time
_BACK_OFF_AFTER_NS = 20_000_000

_engine: Any = None


def watch(engine: Any) -> None:
    global _engine
    _engine, execute = engine, engine.model_executor.execute_model
    idle_since_ns: int | None = None

    @blame.transparent
    def execute_model(scheduled: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal idle_since_ns
        tokens = scheduled.total_num_scheduled_tokens
        schedules.announce(scheduled)
        if tokens or scheduled.finished_req_ids:
            idle_since_ns = None
        elif idle_since_ns is None:
            idle_since_ns = kernel.now_ns
        elif kernel.now_ns - idle_since_ns > _BACK_OFF_AFTER_NS:
            kernel.call("process.idle", idle_since_ns)
        if tokens:
            _pay("schedule", scheduled, 1 - _OUTPUT_SHARE)
        else:
            kernel.sleep_ns(_EMPTY_STEP_NS)
        return execute(scheduled, *args, **kwargs)

    @blame.transparent
    def update_from_output(scheduled: Any, *args: Any, **kwargs: Any) -> Any:
        if scheduled.total_num_scheduled_tokens:
            _pay("output", scheduled, _OUTPUT_SHARE)
        return update(scheduled, *args, **kwargs)

    update = engine.scheduler.update_from_output
    engine.model_executor.execute_model, engine.scheduler.update_from_output = execute_model, update_from_output


def _pay(phase: str, scheduled: Any, share: float) -> None:
    device = this.spec.run.device
    with timeline.during(phase):
        timeline.spend(share * (device.schedule_us + device.request_us * len(scheduled.num_scheduled_tokens)))
    timeline.settle()


def count_blocks() -> int | None:
    if _engine is None:
        return None
    return adapters.blocks_in_use(_engine.scheduler)


def blocked_threads() -> list[Event]:
    """A main thread that waits anywhere but in vLLM's plumbing holds its whole instance up."""
    main = kernel.tasks[0] if kernel.tasks else None
    frame = main.gr_frame if main else None
    while frame and frame.f_code.co_filename.startswith(places.OURS):
        if frame.f_globals["__name__"] == __name__:  # between two polls
            return []
        frame = frame.f_back
    where = places.telling(places.callers(frame)) if frame else None
    if where is None or places.is_plumbing(where):
        return []
    return [ThreadBlocked(kernel.now_ns, this.spec.instance, this.spec.name, where)]
