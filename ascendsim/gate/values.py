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
    model: str = ""
    device: str = ""
    args: Flags = {}
    env: Environment = {}
    workload: dict[str, Any] = {}
    sides: list[str] = []
    needs: dict[str, list[str]] = {}
    words: str = ""
    # Only a connector's value has these.
    family: str = ""  # Values that differ only in the connector's switches share this name.
    medium: str = "none"
    scenario: dict[str, Any] = {}


Kinds = dict[str, dict[str, Value]]


@functools.cache
def _listed() -> Kinds:
    data = YAML(typ="safe").load(DATA / "gate.yaml")
    return {kind: {name: Value(**each) for name, each in values.items()} for kind, values in data.items()}


def kinds_of(connectors: Mapping[str, Value]) -> Kinds:
    return {"connector": {"none": Value(), **connectors}, **_listed()}


def connector_values(target: Target, registered: Sequence[Registered]) -> Iterator[tuple[str, Value]]:
    """Yield the role matrix's cells for the connectors that vllm-ascend itself has, and for those of encoders."""
    modules, recipes = {each.name: each.module or "" for each in registered}, all_recipes({})
    for name, values, scenario in role_cells(registered, {}, Sources(target, registered)):
        connector, role, recipe = values["connector"], values["role"], recipes.get(values["connector"])
        medium, module = (recipe and recipe.medium) or "unknown", modules[connector]
        is_own = module.startswith("vllm_ascend.") or medium == "encoder"
        medium = "encoder" if role.startswith("ec_") else medium
        # The cell of a hand-off's consumer has a producer too, and the gate has its own sizes and caches.
        is_repeated = (medium, role) in (("handoff", "kv_producer"), ("encoder", "ec_producer"))
        if (
            not is_own
            or is_repeated
            or "cache" in values
            or values.get("tp") == "2to1"
            or (recipe and recipe.unsupported)
        ):
            continue
        needs = {"cache": ["images"]} if medium == "encoder" else {}
        words = _words_of(connector, module, medium)
        yield (
            name,
            Value(
                family=f"{connector}/{role}", medium=medium, scenario=copy.deepcopy(scenario), needs=needs, words=words
            ),
        )


def _words_of(connector: str, module: str, medium: str) -> str:
    path = Path(*module.split("."))
    # A connector with a folder of its own is named after that folder.
    has_folder = path.stem.startswith(path.parent.name) or path.stem == "connector"
    place = f"{path.parent}/" if has_folder else f"{path}.py"
    return "|".join(
        [re.escape(place), rf"\b{connector}", *(["ec_(both|connector|transfer)"] if medium == "encoder" else [])]
    )


def name_of(choice: Choice) -> str:
    return " ".join(name if kind == "connector" else f"{kind}={name}" for kind, name in choice.items()) or "usual"


def completed(kinds: Kinds, choice: Choice, fixed: Sequence[str] = ()) -> dict[str, str] | None:
    """Return the choice with all that its values need, or None if they do not go together.

    The `fixed` kinds must keep their usual value.
    """
    whole = dict(choice)
    for _ in kinds:
        for kind, allowed in [
            need for own, name in whole.items() if own in kinds for need in kinds[own][name].needs.items()
        ]:
            now = whole.get(kind, next(iter(kinds[kind])))
            if (kinds[kind][now].medium if kind == "connector" else now) in allowed:
                continue
            fitting = (
                allowed if kind != "connector" else [n for n, each in kinds[kind].items() if each.medium in allowed]
            )
            if kind in whole or kind in fixed or not fitting:
                return None
            whole[kind] = next((name for name in fitting if "kv_consumer" in name), fitting[0])
    return {kind: whole[kind] for kind in (*kinds, "faults") if kind in whole}
