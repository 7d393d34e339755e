"""The import hook finds the target's packages, and gives the virtual libraries to their modules only.

Each such module gets private builtins whose `__import__` swaps in a virtual module. That covers subclassing,
`from ... import` and imports inside functions, and leaves torch and the standard library on the real ones.
"""

import ast
import builtins
import importlib.abc
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from ascendsim.guest.instrument import attribution, coverage, locations
from ascendsim.guest.instrument.attribution import pass_on

_homes: dict[str, str] = {}  # This maps a top-level package to the folder that holds it.
_generated: dict[str, Mapping[str, Any]] = {}
_virtual: dict[str, ModuleType] = {}
_for_users: dict[str, ModuleType] = {}


def add_packages(homes: Mapping[str, str]) -> None:
    """Import each of these top-level packages from the given folder, with the virtual libraries."""
    _homes.update(homes)


def generate(name: str, contents: Mapping[str, Any]) -> None:
    """Provide a module that the target's build would have written."""
    _generated[name] = contents


def provide(real: ModuleType, **replacements: Any) -> ModuleType:
    """Register a virtual module. Names that are not replaced fall through to the real one."""
    module = _virtual[real.__name__] = ModuleType(real.__name__)
    vars(module).update(replacements, __getattr__=lambda name: getattr(real, name))
    return module


def provide_to_users(real: ModuleType, **replacements: Any) -> ModuleType:
    """Register a module that only a user's own program gets. Other names fall through to what the target gets."""
    below = _virtual.get(real.__name__, real)
    module = _for_users[real.__name__] = ModuleType(real.__name__)
    vars(module).update(replacements, __getattr__=lambda name: getattr(below, name))
    return module


def virtual(name: str) -> Any:
    return _virtual[name]


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0) -> Any:
    real = pass_on(builtins.__import__, name, globals, locals, fromlist, level)
    if level:  # This is a relative import.
        return real
    bound_name = name if fromlist else name.partition(".")[0]
    return _virtual.get(bound_name, real)


def _import_for_users(*args: Any, **kwargs: Any) -> Any:
    module = _import(*args, **kwargs)
    return _for_users.get(getattr(module, "__name__", ""), module)


_BUILTINS = dict(vars(builtins), __import__=_import)
USERS_BUILTINS = dict(vars(builtins), __import__=_import_for_users)


class _Builtins(ModuleType):
    """With this class, a change to the module `builtins` reaches our copies of it. Tests patch `open` and `print`."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name != "__import__":
            _BUILTINS[name] = USERS_BUILTINS[name] = value


def follow_builtins() -> None:
    builtins.__class__ = _Builtins


def rerun(module: ModuleType, **overrides: Any) -> dict[str, Any]:
    """Execute a standard module's own source again, on the virtual primitives."""
    namespace: dict[str, Any] = {"__name__": module.__name__, "__builtins__": _BUILTINS}
    assert isinstance(module.__loader__, SourceFileLoader)
    exec(module.__loader__.get_code(module.__name__) or "", namespace)
    namespace.update(overrides)
    return namespace


def run_as_main(file: Path) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=str(file), __builtins__=_BUILTINS)
    exec(pass_on(compile, file.read_bytes(), file, "exec"), vars(main))


def one_function(name: str, file: Path, module: str, given: Mapping[str, Any] | None = None) -> Any:
    """Load one function or class of the target, with only those statements of its module that it needs.

    The names in `given` get those values instead of the module's own.
    """
    given = given or {}
    statements, wanted, kept = ast.parse(file.read_bytes()).body, {name}, list[ast.stmt]()
    for statement in reversed(statements):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [
                each for each in statement.names if (each.asname or each.name.partition(".")[0]) in wanted
            ]
            needed = bool(statement.names)
        else:
            bound = (target.id for target in getattr(statement, "targets", ()) if isinstance(target, ast.Name))
            needed = getattr(statement, "name", None) in wanted or not wanted.isdisjoint(bound)
        if needed:
            kept.insert(0, statement)
            wanted.update(node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
            wanted -= given.keys()
    namespace: dict[str, Any] = {"__name__": module, "__builtins__": _BUILTINS, **given}
    exec(compile(ast.Module(kept, []), file, "exec"), namespace)
    return namespace[name]


class TargetLoader(SourceFileLoader):
    """This loader gives a module of the target the virtual libraries in place of the real ones."""

    builtins = _BUILTINS

    def exec_module(self, module: ModuleType) -> None:
        module.__builtins__ = self.builtins  # type: ignore[attr-defined]
        if coverage.wanted(self.path):
            coverage.execute(module, self.path)
        else:
            pass_on(super().exec_module, module)

    def path_stats(self, path: str) -> dict[str, Any]:
        """Give the file a finer stamp.

        Python keys bytecode by whole seconds and size, and would miss a quick, small edit.
        """
        status = os.stat(path)
        return {"mtime": (status.st_mtime_ns ^ status.st_ctime_ns >> 1) % 0xFFFFFFFB, "size": status.st_size}


class _Generator(importlib.abc.Loader):
    """This loader makes a module that the target's build would have written."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_generated[module.__name__])


class _Finder(importlib.abc.MetaPathFinder):
    """This finder imports the target's packages from their own folders."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top not in _homes:
            return None
        if name in _generated:
            return ModuleSpec(name, _Generator())
        spec = PathFinder.find_spec(name, path or [_homes[top]])
        if spec is None or spec.origin is None:
            return spec
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = TargetLoader(name, spec.origin)
        elif locations.target_location(spec.origin, 0):  # an installed vLLM's CUDA extensions
            raise attribution.emulated(ModuleNotFoundError(f"No module named {name!r}", name=name))
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
