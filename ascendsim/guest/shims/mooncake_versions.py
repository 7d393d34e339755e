"""The stand-in for Mooncake has only the calls and arguments of the version that the run presents."""

import functools
import inspect
import tomllib
from collections.abc import Callable
from typing import Any

from ascendsim.files.package import DATA
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.unsupported import note

_FIRST_VERSIONS = tomllib.loads((DATA / "mooncake.toml").read_text())


def has(table: str, name: str) -> bool:
    """Return whether the run's Mooncake has something. What data/mooncake.toml does not list, every version has."""
    return (run_spec().mooncake or ()) >= tuple(_FIRST_VERSIONS[table].get(name, ()))


def with_calls_of_the_version(table: str) -> Callable[[type], type]:
    """Decorate a class, so that it lacks the calls that came after the run's version."""

    def decorate(owner: type) -> type:
        for name in _FIRST_VERSIONS[table]:
            setattr(owner, name, _LaterCall(table, name, getattr(owner, name)))
        if hasattr(owner, "setup"):
            owner.setup = _Setup(owner.setup)
        return owner

    return decorate


class _LaterCall:
    """This descriptor hides a method if the run's version of Mooncake does not have it yet.

    A fork server makes the classes before any run. So the version is checked only when the method is looked up.
    """

    def __init__(self, table: str, name: str, method: Any) -> None:
        self._table, self._name, self._method = table, name, method

    def __get__(self, instance: object, owner: type) -> Any:
        if has(self._table, self._name):
            return self._method.__get__(instance, owner)
        if self._table == "store_calls":  # Without the engine's later calls, the target only takes a slower path.
            _note_version()
        raise attribution.absent(AttributeError(f"'{owner.__name__}' object has no attribute '{self._name}'"))


class _Setup:
    """This is the store's `setup`. The target reads its signature to learn which arguments it takes."""

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Any:
        later = {name for name in _FIRST_VERSIONS["setup_arguments"] if not has("setup_arguments", name)}
        if instance is None and later:  # The target is about to read the signature.
            _note_version()

        @functools.wraps(self._method)
        def setup(store: object, *args: Any, **kwargs: Any) -> Any:
            names = {"config"} if args and isinstance(args[0], dict) else set(kwargs)
            if refused := sorted(names & later):
                _note_version()
                raise attribution.absent(TypeError(f"setup(): incompatible function arguments: {', '.join(refused)}"))
            return pass_on(self._method, store, *args, **kwargs)

        signature = inspect.signature(self._method)
        known = [parameter for name, parameter in signature.parameters.items() if name not in later]
        setup.__signature__ = signature.replace(parameters=known)  # type: ignore[attr-defined]
        return setup if instance is None else functools.partial(setup, instance)


def _note_version() -> None:
    numbers = run_spec().mooncake or ()
    version = ".".join(map(str, numbers[:3])) + "".join(f".post{post}" for post in numbers[3:])
    note(f"Mooncake {version} lacks a call that the target looked for. `--set mooncake=VERSION` presents another.")
