"""A placeholder is a name that the target can import or pass around. Calling it makes the run unsupported."""

import importlib.abc
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.protocol.unmodelled import reason_for


class Placeholder(type):
    """A placeholder is a class, so that it also works in annotations, in `isinstance` and as a base."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") or "_path" not in vars(cls):
            raise AttributeError(name)
        setattr(cls, name, child := placeholder(f"{cls._path}.{name}"))
        return child

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        reason = reason_for(cls._path)
        unsupported(f"{cls._path}, because {reason}" if reason else cls._path)

    # What a placeholder stands for may be a number.
    __index__ = __float__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = __call__
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __rfloordiv__ = __call__


def placeholder(path: str) -> Any:
    name = path.rpartition(".")[2]
    return _offered.get(path.partition(".")[0], {}).get(name) or Placeholder(name, (), {"_path": path})


_offered: dict[str, Mapping[str, Any]] = {}


def offer(package: str, functions: Mapping[str, Any]) -> None:
    """Put these functions into every module of a stand-in package. Such packages move their functions often."""
    _offered[package] = functions


def inert(*args: Any, **kwargs: Any) -> None:
    """Do nothing. This replaces calls that only set up, tune or observe the real device."""


class StandIn(ModuleType):
    """A stand-in module makes a placeholder for each name that it lacks."""

    _complete = "__"  # The module has every real name that starts so. With another, `hasattr` is false.
    _make: Callable[[str], Any] | None = None  # This makes something better than a placeholder.
    _explain_absence: Callable[[AttributeError], AttributeError] | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", self._complete)):
            error = AttributeError(f"{self.__name__} has no attribute {name}", name=name, obj=self)
            raise self._explain_absence(error) if self._explain_absence else error
        path = f"{self.__name__}.{name}"
        if any(known == path or known.startswith(f"{path}.") for known in _contents):
            return importlib.import_module(path)
        setattr(self, name, made := self._make(name) if self._make else placeholder(path))
        return made


_contents: dict[str, Mapping[str, Any]] = {}


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """This finder makes the modules of the packages that are not installed here."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        parent = sys.modules.get(name.rpartition(".")[0])
        return ModuleSpec(name, self, is_package=True) if name in _contents or isinstance(parent, StandIn) else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_contents.get(module.__name__, {}))


def stand_in(contents: Mapping[str, Mapping[str, Any]]) -> None:
    """Make these modules importable, with every module below them. Each has its contents, and placeholders."""
    if not _contents:
        sys.meta_path.insert(0, _Finder())
    _contents.update(contents)


def withdraw(package: str) -> None:
    """Make a package that has a stand-in absent again."""
    for name in [name for name in (*_contents, *sys.modules) if name.partition(".")[0] == package]:
        _contents.pop(name, None)
        sys.modules.pop(name, None)
