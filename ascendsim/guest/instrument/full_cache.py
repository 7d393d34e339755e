"""For the fault `preempt`, an engine finds its KV cache full once, as if long requests had filled it.

To fill a real deployment's cache would take millions of tokens. What the scheduler then does is its own.
"""

from typing import Any

from ascendsim.events import FaultInjected
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.upstream import assign, patch


def fill_once(scheduler: Any) -> None:
    manager = scheduler.kv_cache_manager
    original = manager.allocate_slots

    def allocate_slots(allocate: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        running = scheduler.running
        if len(running) < 2 or request is not running[0] or not all(each.num_output_tokens for each in running):
            return allocate(request, *args, **kwargs)
        assign(manager, "allocate_slots", original)
        this_process().emit(FaultInjected, kind="preempt", instance=this_process().spec.instance)
        return None

    patch(manager, "allocate_slots", allocate_slots)
