"""A cell of the gate is a choice of values: a connector, a kind of cache, a parallel mode, and so on."""

import copy
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML

from ascendsim.files.package import DATA
from ascendsim.matrix.registry import Registered, Sources
from ascendsim.matrix.roles import role_cells
from ascendsim.scenario.recipes import all_recipes
from ascendsim.scenario.sections import Environment, Flags
from ascendsim.targets.target import Target

Choice = Mapping[str, str]  # This has the value of each kind that differs from the usual one.


class Value(BaseModel, extra="forbid"):
    """A value is one option of a kind, such as one parallel mode. It has the settings that it adds to a cell."""

    model: str = ""
    device: str = ""
    args: Flags = {}
    env: Environment = {}
    workload: dict[str, Any] = {}
    sides: list[str] = []  # In a pair, only these stages get `args` and `env`. By default, both do.
    needs: dict[str, list[str]] = {}  # By kind, a cell must also have one of these values (for a connector: media).
    words: str = ""  # If this pattern matches a change, the value is likely to run the changed code.
    # Only a connector's value has these.
    family: str = ""  # Values that differ only in the connector's switches share this name.
    medium: str = "none"
    scenario: dict[str, Any] = {}


Kinds = dict[str, dict[str, Value]]  # This has the values of each kind, by name. The first is the usual one.


@functools.cache
def _listed() -> Kinds:
    """Return the kinds that `gate.yaml` lists. These are all but the connector, which depends on the target."""
    kinds: Kinds = {}
    for kind, values in YAML(typ="safe").load(DATA / "gate.yaml").items():
        kinds[kind] = {name: Value(**fields) for name, fields in values.items()}
    return kinds


def kinds_of(connectors: Mapping[str, Value]) -> Kinds:
    """Return all the kinds, for a target that has these connectors."""
    return {"connector": {"none": Value(), **connectors}, **_listed()}


def usual_name(kinds: Kinds, kind: str) -> str:
    """Return the name of the value that a cell has if its choice leaves this kind out."""
    return next(iter(kinds[kind]))


def all_names(kinds: Kinds, choice: Choice) -> dict[str, str]:
    """Return the name of the cell's value for every kind, the usual ones included."""
    return {kind: choice.get(kind, usual_name(kinds, kind)) for kind in kinds}


def connector_values(target: Target, registered: Sequence[Registered]) -> Iterator[tuple[str, Value]]:
    """Yield the role matrix's cells for the connectors that vllm-ascend itself has, and for those of encoders."""
    modules = {each.name: each.module or "" for each in registered}
    recipes = all_recipes({})
    for name, values, scenario in role_cells(registered, {}, Sources(target, registered)):
        connector, role = values["connector"], values["role"]
        module = modules[connector]
        recipe = recipes.get(connector)
        medium = recipe.medium if recipe and recipe.medium else "unknown"
        is_own = module.startswith("vllm_ascend.") or medium == "encoder"
        if not is_own or (recipe and recipe.unsupported):
            continue
        if role.startswith("ec_"):
            medium = "encoder"
        if (medium, role) in (("handoff", "kv_producer"), ("encoder", "ec_producer")):
            continue  # The consumer's cell has a producer too.
        if "cache" in values or values.get("tp") == "2to1":
            continue  # The gate varies caches and parallel sizes by itself.
        value = Value(
            family=f"{connector}/{role}",
            medium=medium,
            scenario=copy.deepcopy(scenario),
            needs={"cache": ["images"]} if medium == "encoder" else {},
            words=_words_of(connector, module, medium),
        )
        yield name, value


def _words_of(connector: str, module: str, medium: str) -> str:
    """Return a pattern that matches the connector's name, and the path of its file or folder."""
    path = Path(*module.split("."))
    # A connector with a folder of its own is named after that folder.
    has_folder = path.stem.startswith(path.parent.name) or path.stem == "connector"
    place = f"{path.parent}/" if has_folder else f"{path}.py"
    patterns = [re.escape(place), rf"\b{connector}"]
    if medium == "encoder":
        patterns.append("ec_(both|connector|transfer)")
    return "|".join(patterns)


def name_of(choice: Choice) -> str:
    """Return the cell's name, as `--cell` takes it."""
    words = [name if kind == "connector" else f"{kind}={name}" for kind, name in choice.items()]
    return " ".join(words) or "usual"


def _needs_of(kinds: Kinds, choice: Choice) -> list[tuple[str, list[str]]]:
    """Return each kind that a value of the choice depends on, with what that value allows for it."""
    needs: list[tuple[str, list[str]]] = []
    for kind, name in choice.items():
        if kind in kinds:  # "faults" is no kind.
            needs += kinds[kind][name].needs.items()
    return needs


def _fitting(kinds: Kinds, kind: str, allowed: list[str]) -> list[str]:
    """Return the names of the values that meet a need. A need for a connector lists media, and not names."""
    if kind == "connector":
        return [name for name, value in kinds[kind].items() if value.medium in allowed]
    return allowed


def completed(kinds: Kinds, choice: Choice, fixed: Sequence[str] = ()) -> dict[str, str] | None:
    """Return the choice with all that its values need, or None if they do not go together.

    The `fixed` kinds must keep their usual value.
    """
    whole = dict(choice)
    for _ in kinds:  # A value that one round adds may have needs of its own.
        for kind, allowed in _needs_of(kinds, whole):
            fitting = _fitting(kinds, kind, allowed)
            if whole.get(kind, usual_name(kinds, kind)) in fitting:
                continue
            if kind in whole or kind in fixed or not fitting:
                return None
            whole[kind] = next((name for name in fitting if "kv_consumer" in name), fitting[0])
    return {kind: whole[kind] for kind in (*kinds, "faults") if kind in whole}
