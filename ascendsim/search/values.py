"""A cell is a choice of values: a connector, a kind of cache, a parallel mode, and so on."""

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
Item = tuple[str, str]  # This is a kind, and one of its values.
SEEDED = ("faults", "traffic")  # The value of such a kind is any seed.


class Value(BaseModel, extra="forbid"):
    """A value is one option of a kind, such as one parallel mode. It has the settings that it adds to a cell."""

    model: str = ""
    suffix: str = ""  # It names a quantisation of the model.
    device: str = ""
    args: Flags = {}
    decode: Flags = {}  # In a pair, decode gets these flags on top of `args`.
    env: Environment = {}
    workload: dict[str, Any] = {}
    faults: list[dict[str, Any]] = []
    frontend: str = ""
    extra: dict[str, Any] = {}  # These are keys of the connector's extra config.
    beside: dict[str, Any] = {}  # A MultiConnector runs this transfer config beside the cell's own.
    is_declared: bool = False  # The target declares this setting, and we do not list it.
    turns_off: bool = False  # It only turns a feature off, so it may lead a cell round a bug.
    sides: list[str] = []  # In a pair, only these stages get `args` and `env`. By default, both do.
    needs: dict[str, list[str]] = {}  # By kind, a cell also needs one of these values.
    words: str = ""  # A commit's title or a file's path that matches this pattern speaks of the value.
    # Only a connector's value has these.
    place: str = ""  # Its code is in this file or folder.
    medium: str = "none"
    scenario: dict[str, Any] = {}

    def names(self) -> set[str]:
        """Return the words by which the target's source may know this value: its innermost keys, and its strings."""
        workload = {key: value for key, value in self.workload.items() if key != "arrivals"}
        instances = self.scenario.get("instances", {}).values()
        configs = [each["args"].get("kv-transfer-config", {}).get("kv_connector_extra_config") for each in instances]
        classes = [word for word in _words(configs) if word[:1].isupper()]
        words = _words([self.args, self.env, workload, self.extra, self.beside])
        return {word.replace("-", "_") for word in (*words, *classes)}


def _words(data: Any, key: str = "") -> Iterator[str]:
    if isinstance(data, dict):
        yield from (word for name, inner in data.items() for word in _words(inner, name))
    elif isinstance(data, list) and not key:
        yield from (word for inner in data for word in _words(inner))
    else:
        yield from (key, data) if isinstance(data, str) and data.isidentifier() and data != "true" else (key,)


Kinds = dict[str, dict[str, Value]]  # This has the values of each kind, by name. The first is the usual one.


@functools.cache
def _listed() -> Kinds:
    """Return the kinds that `space.yaml` lists. These are all but the connector, which depends on the target."""
    kinds: Kinds = {}
    for kind, values in YAML(typ="safe").load(DATA / "space.yaml").items():
        kinds[kind] = {name: Value(**fields) for name, fields in values.items()}
    return kinds


def kinds_of(connectors: Mapping[str, Value]) -> Kinds:
    """Return all the kinds, for a target that has these connectors."""
    return {"connector": {"none": Value(), **connectors}, **_listed()}


def usual_name(kinds: Kinds, kind: str) -> str:
    """Return the name of the value that a cell has if its choice leaves this kind out."""
    return next(iter(kinds[kind]))


def all_names(kinds: Kinds, choice: Choice) -> dict[str, str]:
    """Return the name of the cell's value for every listed kind, and for the declared settings that it has."""
    wanted = ("connector", *_listed(), *(kind for kind in choice if kind not in SEEDED))
    return {kind: choice.get(kind, usual_name(kinds, kind)) for kind in wanted}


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
            place=(place := _place_of(module)),
            medium=medium,
            scenario=copy.deepcopy(scenario),
            needs={"cache": ["images"]} if medium == "encoder" else {},
            words=rf"{re.escape(place)}|\b{connector}"
            + ("|ec_(both|connector|transfer)" if medium == "encoder" else ""),
        )
        yield name, value


def _place_of(module: str) -> str:
    """Return the connector's file, or its folder if it has one of its own."""
    path = Path(*module.split("."))
    has_folder = path.stem.startswith(path.parent.name) or path.stem == "connector"
    return f"{path.parent}/" if has_folder else f"{path}.py"


def name_of(choice: Choice) -> str:
    """Return the cell's name, as `--cell` takes it."""
    words = [name if kind == "connector" else f"{kind}={name}" for kind, name in choice.items()]
    return " ".join(words) or "usual"


def parsed(kinds: Kinds, name: str) -> Choice | None:
    """Return the choice that has this name, or None if the space lacks one of its values."""
    choice = {}
    for word in name.split(" ") if name != "usual" else ():
        kind, _, value = ("connector", "", word) if word in kinds["connector"] else word.partition("=")
        if not (value.isdecimal() if kind in SEEDED else value in kinds.get(kind, ())):
            return None
        choice[kind] = value
    return choice


def _needs_of(kinds: Kinds, choice: Choice) -> list[tuple[str, list[str]]]:
    """Return each kind that a value of the choice depends on, with what that value allows for it."""
    needs: list[tuple[str, list[str]]] = []
    for kind, name in choice.items():
        if kind not in SEEDED:
            needs += kinds[kind][name].needs.items()
    return needs


def _fitting(kinds: Kinds, kind: str, allowed: list[str]) -> list[str]:
    """Return the names of the values that meet a need. A connector meets it by its medium, its file or its name."""
    if kind != "connector":
        return allowed
    return [
        name
        for name, each in kinds[kind].items()
        if each.medium in allowed or allowed[0].startswith(each.place or "\0") or any(word in name for word in allowed)
    ]


def completed(kinds: Kinds, choice: Choice, fixed: Sequence[str] = ()) -> dict[str, str] | None:
    """Return the choice with all that its values need, or None if they do not go together.

    The `fixed` kinds must keep their usual value.
    """
    whole = dict(choice)
    for _ in _listed():  # A value that one round adds may have needs of its own.
        count = len(whole)
        for kind, allowed in _needs_of(kinds, whole):
            fitting = _fitting(kinds, kind, allowed)
            if whole.get(kind, usual_name(kinds, kind)) in fitting:
                continue
            if kind in whole or kind in fixed or not fitting:
                return None
            whole[kind] = next((name for name in fitting if "kv_consumer" in name), fitting[0])
        if len(whole) == count:
            break
    order = ("connector", *_listed(), *sorted(whole.keys() - {*SEEDED}), *SEEDED)
    return {kind: whole[kind] for kind in order if kind in whole}


def with_values(kinds: Kinds, choice: Choice, added: Choice) -> Choice | None:
    """Return the choice with more values. Those of its own that do not go with them give way."""
    kept = dict(added)
    for kind, name in choice.items():
        if kind not in kept and completed(kinds, kept | {kind: name}) is not None:
            kept[kind] = name
    return completed(kinds, kept)
