"""For the fault `preempt`, an engine finds its KV cache full once, as if long requests had filled it.

To fill a real deployment's cache would take millions of tokens. What the scheduler then does is its own.
"""

from typing import Any

from ascendsim.events import FaultInjected
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.process_context import this_process


def fill_once(scheduler: Any) -> None:
    manager = scheduler.kv_cache_manager
    allocate = manager.allocate_slots

    @attribution.transparent
    def allocate_slots(request: Any, *args: Any, **kwargs: Any) -> Any:
        running = scheduler.running
        if len(running) < 2 or request is not running[0] or not all(each.num_output_tokens for each in running):
            return allocate(request, *args, **kwargs)
        manager.allocate_slots = allocate
        this_process().emit(FaultInjected, "preempt", this_process().spec.instance)
        return None

    manager.allocate_slots = allocate_slots
