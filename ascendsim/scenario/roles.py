"""What an instance is meant to do, going by its connectors' roles and data/recipes.toml."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascendsim.scenario.schema import Instance, Stage

_RECIPES: dict[str, Any] = {
    alias: recipe
    for name, recipe in tomllib.loads((Path(__file__).parent.parent / "data" / "recipes.toml").read_text()).items()
    for alias in (name, *recipe.get("aliases", ()))
}
_STAGES: dict[str, Stage] = {"kv_producer": "prefill", "kv_consumer": "decode"}


@dataclass(frozen=True)
class Role:
    stage: Stage
    loads: tuple[str, ...]
    saves: tuple[str, ...]
    without_recipe: tuple[str, ...]


def role_of(instance: Instance) -> Role:
    kv, ec = _mapping(instance.args.get("kv-transfer-config")), _mapping(instance.args.get("ec-transfer-config"))
    stage = "encode" if ec.get("ec_role") == "ec_producer" else _STAGES.get(str(kv.get("kv_role")), "all")
    loads, saves, unknown = set(), set(), set()
    for name, role, extra in _connectors(kv):
        recipe = _RECIPES.get(name)
        if recipe is None:
            unknown.add(name)
            continue
        switches = [s["key"] for s in recipe.get("load_switches", ()) if role in s.get("roles", [role])]
        if next((extra[key] for key in switches if key in extra), role in recipe["loads"]):
            loads.add(recipe["medium"])
        if role in recipe["saves"]:
            saves.add(recipe["medium"])
    return Role(instance.stage or stage, tuple(sorted(loads)), tuple(sorted(saves)), tuple(sorted(unknown)))


def _connectors(config: Mapping[str, Any]) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    if "kv_connector" not in config:
        return
    name, extra = str(config["kv_connector"]), _mapping(config.get("kv_connector_extra_config"))
    if key := _RECIPES.get(name, {}).get("children"):
        children = extra.get(key)
        for child in children if isinstance(children, list) else ():
            yield from _connectors(_mapping(child))
    else:
        yield name, str(config.get("kv_role")), extra


def _mapping(value: object) -> Mapping[str, Any]:
    """Anything else is for the target to refuse."""
    return value if isinstance(value, dict) else {}
