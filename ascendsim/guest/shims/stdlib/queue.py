"""The virtual `queue` is the standard library's own source, on virtual threads.

Whoever takes an item learns what was known when that item was put, and nothing of later ones.
"""

import queue
from collections.abc import Callable
from typing import Any

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution, imports, locations


def install() -> None:
    errors = {name: getattr(queue, name) for name in ("Empty", "Full", "ShutDown") if hasattr(queue, name)}
    names = imports.rerun(queue, **errors)
    queues = {name: names[name] for name in ("Queue", "PriorityQueue", "LifoQueue")}
    for kind in queues.values():
        kind._put, kind._get = _stamping(kind._put), _learning(kind._get)
    simple = names["_PySimpleQueue"]  # A thread pool gets its jobs through this one.
    simple.put, simple.get = _stamping(simple.put), _learning(simple.get)
    imports.provide(queue, **queues, SimpleQueue=simple)


def _stamping(put: Callable[..., None]) -> Callable[..., None]:
    def stamp(owner: Any, item: Any, *args: Any, **options: Any) -> None:
        clocks = vars(owner).setdefault("_clocks", {})
        stack = locations.stack(most=4)  # The innermost frame mostly just wraps the queue.
        clocks.setdefault(id(item), []).append((loop.thread_state().clock, stack))
        attribution.pass_on(put, owner, item, *args, **options)

    return stamp


def _learning(get: Callable[..., Any]) -> Callable[..., Any]:
    def learn(owner: Any, *args: Any, **options: Any) -> Any:
        item = attribution.pass_on(get, owner, *args, **options)
        clocks = vars(owner).get("_clocks", {})
        if own := clocks.pop(id(item), None):  # The target may have put the item there by itself.
            state = loop.thread_state()
            clock, state.queued_by = own.pop(0)
            state.learn(clock)
            if own:
                clocks[id(item)] = own
        return item

    return learn
