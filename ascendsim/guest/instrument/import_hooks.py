"""This module runs something when the target imports a module, so that the order of imports stays the same."""

import importlib.abc
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ascendsim.guest.instrument.attribution import pass_on

_before: dict[str, Callable[[], object]] = {}
_after: dict[str, list[Callable[[Any], object]]] = defaultdict(list)


class _Finder(importlib.abc.MetaPathFinder):
    """This finder runs our hooks before and after the import of a module."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _before and name not in _after:
            return None
        _before.pop(name, lambda: None)()
        found = (finder.find_spec(name, path) for finder in list(sys.meta_path) if finder is not self)
        spec: Any = next(filter(None, found), None)
        if spec and name in _after:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                pass_on(execute, module)
                for action in _after.pop(name, ()):
                    action(module)

            spec.loader.exec_module = exec_module
        return spec


_finder = _Finder()


def come_first() -> None:
    sys.meta_path[:] = [_finder, *(finder for finder in sys.meta_path if finder is not _finder)]


def before(name: str, action: Callable[[], object]) -> None:
    _before[name] = action
    come_first()


def after(name: str, action: Callable[[Any], object]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _after[name].append(action)
        come_first()
