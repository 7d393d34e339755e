"""This module finds the user's own modules that a scenario names, and builds the mocks that run in the coordinator."""

import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascendsim import mocks
from ascendsim.errors import ScenarioError
from ascendsim.files.package import PACKAGE
from ascendsim.files.watched import note_input
from ascendsim.interfaces import KVStore, KVTransfer, Transport
from ascendsim.scenario.document import KeyPath
from ascendsim.scenario.roles import connectors_of
from ascendsim.scenario.schema import Scenario, source_of


@dataclass(frozen=True)
class UserMocks:
    """These are the mocks that a run's coordinator uses, and the user's own packages that the scenario names."""

    transport: Transport
    transfer: KVTransfer
    new_store: Callable[[], KVStore]
    user_packages: dict[str, str]  # top-level name -> the folder that holds it
    connector_packages: tuple[str, ...] = ()


def find_mocks(scenario: Scenario) -> UserMocks:
    packages, connectors = {}, []
    for interface, path in scenario.mocks:
        if path:
            top = path.partition(":")[0].partition(".")[0]
            if top != "ascendsim":
                packages[top] = _folder_of(top, scenario, ("mocks", interface))
    for name, instance in scenario.instances.items():
        for connector in connectors_of(instance.args, scenario):
            top = str(connector.config.get(f"{connector.kind}_connector_module_path") or "").partition(".")[0]
            if top and top not in ("vllm", "vllm_ascend") and not (connector.recipe and connector.recipe.unsupported):
                connectors.append(top)
                packages[top] = _folder_of(
                    top, scenario, ("instances", name, "args", f"{connector.kind}-transfer-config")
                )

    def build(interface: str, default: Callable[[], Any], protocol: type) -> Any:
        path: str | None = getattr(scenario.mocks, interface)
        if path is None:
            return default()
        module, _, name = path.partition(":")
        with _blaming(scenario, interface), _on_path(list(packages.values())):
            part = getattr(importlib.import_module(module), name)()
            for method, value in vars(protocol).items():
                if callable(value) and getattr(value, "__module__", "") == protocol.__module__:
                    getattr(part, method)
        return _Guarded(part, scenario, interface)

    build("store", dict, KVStore)  # so that a bad one is refused before the run
    transport, transfer = build("transport", mocks.Wire, Transport), build("transfer", mocks.Fabric, KVTransfer)
    return UserMocks(transport, transfer, lambda: build("store", dict, KVStore), packages, tuple(connectors))


def _folder_of(top: str, scenario: Scenario, named_at: KeyPath) -> str:
    source = source_of(scenario)
    nearby = importlib.machinery.PathFinder.find_spec(top, [str(source.folder), str(Path.cwd())])
    spec = nearby or importlib.util.find_spec(top)
    locations = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    if not locations or not locations[0]:
        note_input(source.folder / f"{top}.py")
        remedy = "Put it beside the scenario or in the working folder, or install it."
        raise source.error(named_at, f"cannot find the module '{top}'", remedy)
    note_input(locations[0])
    return str(Path(locations[0]).parent)


@contextmanager
def _on_path(folders: list[str]) -> Iterator[None]:
    sys.path[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(folder)


@contextmanager
def _blaming(scenario: Scenario, interface: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise mock_error(scenario, interface, _describe(error)) from error


def mock_error(scenario: Scenario, interface: str, what: str) -> ScenarioError:
    remedy = "Correct the class. `ascendsim.interfaces` says what it must do."
    return source_of(scenario).error(("mocks", interface), f"the {interface} mock failed: {what}", remedy)


def _describe(error: Exception) -> str:
    ours = str(PACKAGE)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith((ours, "<"))]
    theirs = [frame for frame in frames if "importlib" not in frame.filename]
    return f"{type(error).__name__}: {error}" + (f" ({theirs[-1].filename}:{theirs[-1].lineno})" if theirs else "")


class _Guarded:
    """This wrapper turns an exception of a user's mock into an error about that mock."""

    def __init__(self, part: object, scenario: Scenario, interface: str) -> None:
        self._part, self._scenario, self._interface = part, scenario, interface

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            with _blaming(self._scenario, self._interface):
                result = getattr(self._part, name)(*arguments)
                numeric = name in ("seconds", "complete") or (name == "carry" and result is not None)
                if numeric and not (isinstance(result, int | float) and (name == "complete" or 0 <= result < 1e9)):
                    raise TypeError(f"{name}() returned {result!r}")
                return result

        return call

    def __contains__(self, key: str) -> bool:
        return bool(self.__getattr__("__contains__")(key))

    def __getitem__(self, key: str) -> Any:
        return self.__getattr__("__getitem__")(key)

    def __setitem__(self, key: str, value: bytes) -> None:
        self.__getattr__("__setitem__")(key, value)

    def __delitem__(self, key: str) -> None:
        self.__getattr__("__delitem__")(key)
