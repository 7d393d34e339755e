"""This module holds what the stand-ins for native storage libraries have in common."""

import itertools
import sys
from collections.abc import Iterable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu.races import transfers
from ascendsim.history import MemoryMoved, Spans
from ascendsim.protocol.messages import Span


def unmodelled(owner: str, names: str) -> type:
    """Return a base class with the rest of the real API, so that `hasattr` answers as it would."""

    def method(name: str) -> Any:
        return lambda self, *args, **kwargs: unsupported(f"{owner}.{name}")

    return type(owner, (), {name: method(name) for name in names.split()} | {"__module__": __name__})


def ints(values: Iterable[Any]) -> list[int]:
    return [int(value) for value in values]


def spans(addresses: Iterable[Any], sizes: Iterable[Any]) -> list[Span]:
    return list(zip(ints(addresses), ints(sizes), strict=True))


def use_pool(keys: Iterable[str], buffers: Iterable[list[Span]], *, loads: bool) -> None:
    """Say which device memory a call of the pool touches. Each key has its own spans."""
    buffers = list(buffers)
    own = list(itertools.chain.from_iterable(buffers))
    record_move("load" if loads else "save", own, keys=tuple(zip(keys, map(len, buffers), strict=False)))
    transfers.begin("pool", "a load from the pool" if loads else "a save to the pool", own, writes=loads)


def packed(listed: Iterable[Span]) -> "Spans[int]":
    return Spans("Q", [number % 2**64 for span in listed for number in span])


def record_move(op: Any, own: Iterable[Span], **more: Any) -> None:
    process = this_process()
    names = process.spec.instance, process.spec.name
    stack, queued_by = locations.stack(), process.thread_state().queued_by
    process.record(MemoryMoved(process.now_ns(), *names, op, packed(own), stack, queued_by, **more))


def publish(modules: Mapping[str, Mapping[str, Any]]) -> None:
    """Make these modules importable. List a package before its modules."""
    for name, contents in modules.items():
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(contents, __path__=[], __spec__=ModuleSpec(name, None, is_package=True))
        package, _, own = name.rpartition(".")
        if package:
            setattr(sys.modules[package], own, module)
