"""These wrappers watch the target's methods, and do not change what the methods do."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ascendsim.guest.instrument import attribution

Around = Callable[[str, tuple[Any, ...]], AbstractContextManager[Any]]  # given a call's name and arguments
WARM_UP_CALLS = ("determine_available_memory", "compile_or_warm_up_model")


def after(owner: Any, name: str, then: Callable[[Any], None]) -> None:
    """Call `then` with the object after each call of a method. `owner` is a class or an object."""
    method = getattr(owner, name)

    @functools.wraps(method)
    @attribution.transparent
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        then(args[0] if isinstance(owner, type) else owner)
        return result

    setattr(owner, name, wrapped)


def make_fatal(owner: object, *names: str) -> None:
    for name in names:
        setattr(owner, name, attribution.fatal_on_error(getattr(owner, name)))


def guard_engine(kind: type) -> None:
    """Catch the exceptions of an engine core. Each subclass, such as the data-parallel one, has a loop of its own."""
    make_fatal(kind, "__init__")
    after(kind, "__init__", lambda engine: make_fatal(engine, "run_busy_loop"))


def guard_worker(wrapper: Any, around: Around) -> None:
    """Catch the exceptions of each call of a worker. They would reach the worker's engine only as text."""
    worker = wrapper.worker
    for name in {*dir(type(wrapper)), *dir(type(worker))}:
        holder = wrapper if hasattr(type(wrapper), name) else worker
        if not name.startswith("_") and inspect.isfunction(inspect.getattr_static(holder, name)):
            setattr(wrapper, name, _guarded(wrapper, holder, name, around))


def _guarded(wrapper: Any, holder: Any, name: str, around: Around) -> Callable[..., Any]:
    @attribution.fatal_on_error
    @attribution.transparent
    def call(*args: Any, **kwargs: Any) -> Any:
        method = getattr(type(wrapper), name).__get__(wrapper) if holder is wrapper else getattr(holder, name)
        with around(name, (*args, *kwargs.values())):
            return method(*args, **kwargs)

    return call
