"""This module imports the user's own code with the virtual libraries, and runs a file or a module as `__main__`."""

import importlib.abc
import os
import sys
from collections.abc import Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from ascendsim.guest.instrument import imports, locations
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.protocol.programs import Inherited, ProgramSpec


class _Loader(imports.TargetLoader):
    """This loader gives a user's module the virtual libraries."""

    builtins = imports.USERS_BUILTINS


def _finder_for(folder: str) -> FileFinder:
    folder = os.path.abspath(folder)
    if not (os.path.isdir(folder) and locations.is_users(folder)):
        raise ImportError(folder)
    return FileFinder(folder, (ExtensionFileLoader, EXTENSION_SUFFIXES), (_Loader, [".py"]))


class _SitePackages(importlib.abc.MetaPathFinder):
    """This finder gives the user's code the installed packages that the runtime lacks.

    The target does not see them, because it chooses its paths by what is installed.
    """

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = list(folders)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_globals.get("__name__", "").startswith(
            ("importlib", "_frozen", "ascendsim.", "_pytest")
        ):
            frame = frame.f_back
        if path is None and frame and locations.is_users_frame(frame):
            return PathFinder.find_spec(name, self._folders)
        return None


def run_as_main(code: CodeType, name: str = "__main__", **attributes: Any) -> None:
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType(name)
    vars(main).update(attributes, __builtins__=imports.USERS_BUILTINS)
    pass_on(exec, code, vars(main))


def run_file(file: str, name: str = "__main__") -> None:
    run_as_main(pass_on(compile, pass_on(Path(file).read_bytes), file, "exec"), name, __file__=file)


def inherited() -> Inherited:
    path = [each for each in sys.path if locations.is_users(os.path.abspath(each))]
    return Inherited(os.getcwd(), path, sys.argv[:], vars(sys.modules["__main__"]).get("__file__"))


def inherit(parents: Inherited) -> None:
    """Take the parent's place. Its main module runs again only if something of it is needed, as a child's target is."""

    def attribute(name: str) -> Any:
        if parents.main and not name.startswith("__") and sys.modules["__main__"] is main:
            run_file(parents.main, "__mp_main__")
        if sys.modules["__main__"] is main:
            raise AttributeError(name)
        return getattr(sys.modules["__main__"], name)

    os.chdir(parents.folder)
    sys.path[:0], sys.argv = parents.path, list(parents.argv) or sys.argv
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")
    vars(main)["__getattr__"] = attribute


def install(program: ProgramSpec) -> None:
    sys.path += program.packages
    locations.add_libraries(sys.path)
    sys.path_hooks.insert(0, _finder_for)
    sys.meta_path.append(_SitePackages(program.site_packages))
    imports.follow_builtins()
