"""After a hang, this module says what each thread and each request of a process waits for."""

from collections.abc import Iterator
from types import FrameType
from typing import Any

from ascendsim.events import Event, Frame, ThreadBlocked
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.history import StillWaits
from ascendsim.protocol.request_ids import request_number

_FOR_ITS_NEXT_JOB = ("queue.get", "pyzmq.poll")
_AWAITED = {
    "distributed": "for the other ranks",
    "pyzmq": "on a ZeroMQ socket",
    "queue": "on a queue",
    "threading": "for another thread",
    "futures": "for another thread",
    "time": "in a loop that sleeps",
    "mooncake": "for Mooncake",
}


def of_threads(polling_module: str) -> Iterator[Event]:
    """Yield each thread that waits outside vLLM's own plumbing. A main thread then blocks its whole instance."""
    spec = this_process().spec
    for thread in loop.threads:
        is_main, (call, frame) = thread is loop.threads[0], _last_call(thread.gr_frame, polling_module)
        stack = locations.stack(frame) if frame else ()
        if not stack or locations.is_plumbing(stack[0].where) or (call.endswith(_FOR_ITS_NEXT_JOB) and not is_main):
            continue
        if is_main:
            yield ThreadBlocked(loop.now_ns, spec.instance, spec.name, stack[0].where)
        awaited = next((words for module, words in _AWAITED.items() if f".{module}." in call), "here")
        name = "the main thread" if is_main else f"thread {thread.name}"
        yield StillWaits(thread.suspended_ns, spec.instance, spec.name, None, f"{name} waits {awaited}", stack)


def _last_call(frame: FrameType | None, polling_module: str) -> tuple[str, FrameType | None]:
    """Return the name of what the target has called in a thread, and its caller. Between two polls, it has none."""
    call = ""
    while frame and not locations.target_location(frame.f_code.co_filename, 0):
        if frame.f_globals.get("__name__") == polling_module:
            return "", None
        call, frame = f".{frame.f_globals.get('__name__')}.{frame.f_code.co_name}", frame.f_back
    return call, frame


def of_requests(scheduler: Any) -> Iterator[Event]:
    spec, free = this_process().spec, scheduler.kv_cache_manager.block_pool.get_num_free_blocks()
    code = type(scheduler).schedule.__code__
    where = locations.target_location(code.co_filename, code.co_firstlineno)
    for name, request in scheduler.requests.items():
        if not request.is_finished():
            what = f"{{}} is still {request.status.name}, with {free} blocks free"
            stack = (Frame(where, "schedule"),) if where else ()
            yield StillWaits(loop.now_ns, spec.instance, spec.name, request_number(name), what, stack)
