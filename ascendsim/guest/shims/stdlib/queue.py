"""The virtual `queue` is the standard library's own source, on virtual threads."""

import queue

from ascendsim.guest.instrument import imports


def install() -> None:
    errors = {name: getattr(queue, name) for name in ("Empty", "Full", "ShutDown") if hasattr(queue, name)}
    names = imports.rerun(queue, **errors)
    queues = {name: names[name] for name in ("Queue", "PriorityQueue", "LifoQueue")}
    imports.provide(queue, **queues, SimpleQueue=names["_PySimpleQueue"])
