"""The fault `native-error` makes one call of a storage library fail or raise, and do nothing else."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.protocol import services

_FAILED = -1


def fallible(**failures: Any) -> Callable[[type], type]:
    """Decorate a stand-in's class. `failures` has the result for each key, where a method does not give -1."""

    def decorate(owner: type) -> type:
        for name, method in list(vars(owner).items()):
            if inspect.isfunction(method) and not name.startswith("_"):
                setattr(owner, name, _fallible(name, method, failures.get(name, _FAILED)))
        return owner

    return decorate


def _fallible(name: str, method: Callable[..., Any], failure: Any) -> Callable[..., Any]:
    gives_list = typing.get_origin(method.__annotations__.get("return")) is list

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        raises = loop.call(services.Faults.native_call, name) if name in run_spec().failing_calls else None
        if raises is None:
            return method(*args, **kwargs)
        if raises:
            raise attribution.emulated(RuntimeError(f"{name} failed, by the fault native-error"))
        return [failure] * len([*args, *kwargs.values()][1]) if gives_list else failure

    return call
