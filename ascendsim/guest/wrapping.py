"""Ways to watch the target's methods that change nothing of what they do."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ascendsim.guest import blame

Around = Callable[[str, tuple[Any, ...]], AbstractContextManager[Any]]  # given a call's name and arguments
WARM_UP_CALLS = ("determine_available_memory", "compile_or_warm_up_model")


def after(owner: Any, name: str, then: Callable[[Any], None]) -> None:
    """`owner` is a class or an object. `then` is given the object."""
    method = getattr(owner, name)

    @functools.wraps(method)
    @blame.transparent
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        then(args[0] if isinstance(owner, type) else owner)
        return result

    setattr(owner, name, wrapped)


def make_fatal(owner: type, *names: str) -> None:
    for name in names:
        setattr(owner, name, blame.fatal_on_error(getattr(owner, name)))


def guard_worker(wrapper: Any, around: Around) -> None:
    """A worker's exception reaches its engine only as text, so it is caught on the way out of each call."""
    worker = wrapper.worker
    for name in {*dir(type(wrapper)), *dir(type(worker))}:
        holder = wrapper if hasattr(type(wrapper), name) else worker
        if not name.startswith("_") and inspect.isfunction(inspect.getattr_static(holder, name)):
            setattr(wrapper, name, _guarded(wrapper, holder, name, around))


def _guarded(wrapper: Any, holder: Any, name: str, around: Around) -> Callable[..., Any]:
    @blame.fatal_on_error
    @blame.transparent
    def call(*args: Any, **kwargs: Any) -> Any:
        method = getattr(type(wrapper), name).__get__(wrapper) if holder is wrapper else getattr(holder, name)
        with around(name, (*args, *kwargs.values())):
            return method(*args, **kwargs)

    return call
