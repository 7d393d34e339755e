"""This module works out what an instance is meant to do, from its connectors' roles and their recipes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascendsim.events import IN_DECODE
from ascendsim.scenario.recipes import Recipe, all_recipes
from ascendsim.scenario.schema import Instance, Scenario, Stage

_STAGES: dict[str, Stage] = {"kv_producer": "prefill", "kv_consumer": "decode"}


@dataclass(frozen=True)
class Connector:
    """A connector is one transfer config of an instance. It may be nested in another."""

    kind: str  # "kv" or "ec"
    name: str
    config: dict[str, Any]
    recipe: Recipe | None

    @property
    def role(self) -> str:
        return str(self.config.get(f"{self.kind}_role"))

    @property
    def extra(self) -> dict[str, Any]:
        return _mapping(self.config.get(f"{self.kind}_connector_extra_config"))


@dataclass(frozen=True)
class Role:
    """A role says what an instance is meant to do: its stage, and where it loads and saves KV."""

    stage: Stage
    loads: tuple[str, ...]
    saves: tuple[str, ...]
    decode_first: bool
    headless: bool  # The instance takes no requests.
    without_recipe: tuple[str, ...]


def roles_of(scenario: Scenario) -> dict[str, Role]:
    return {
        name: _role(instance, connectors_of(instance.args, scenario)) for name, instance in scenario.instances.items()
    }


def behind_the_proxy(scenario: Scenario) -> dict[Stage, list[str]]:
    """Return the running instances that a real proxy lists, by its word for them. Without a proxy there are none."""
    found: dict[Stage, list[str]] = {"encode": [], "prefill": [], "decode": [], "all": []}
    for name, role in roles_of(scenario).items():
        if not role.headless:
            found[role.stage].append(name)
    whole = found.pop("all")
    if found["prefill"] and found["decode"]:
        return found
    if found["encode"] and whole:
        return {"encode": found["encode"], "prefill": [], "decode": whole}
    return {}


def with_switches_of(scenario: Scenario, package: Path) -> Scenario:
    """Return the scenario without the switches for saving that mean something else in this vllm_ascend."""
    recipes = dict(scenario.recipes)
    for instance in scenario.instances.values():
        for connector in connectors_of(instance.args, scenario):
            recipe = connector.recipe
            if recipe and any(each.requires and each.key in connector.extra for each in recipe.save_switches):
                source = b"".join(file.read_bytes() for file in package.rglob("*.py"))
                kept = [each for each in recipe.save_switches if (each.requires or "").encode() in source]
                recipes[connector.name] = recipe.model_copy(update={"save_switches": kept})
    return scenario.model_copy(update={"recipes": recipes})


def connectors_of(args: Mapping[str, Any], scenario: Scenario) -> list[Connector]:
    """Return the KV and encoder cache connectors of an instance. Each comes before those nested in it."""
    recipes = all_recipes(scenario.recipes)

    def walk(kind: str, config: dict[str, Any]) -> Iterator[Connector]:
        if name := config.get(f"{kind}_connector"):
            connector = Connector(kind, str(name), config, recipes.get(str(name)))
            yield connector
            children = connector.recipe and connector.extra.get(connector.recipe.children or "")
            if isinstance(children, list):
                for child in children:
                    yield from walk(kind, _mapping(child))

    return [found for kind in ("kv", "ec") for found in walk(kind, _mapping(args.get(f"{kind}-transfer-config")))]


def extra_keys(connectors: list[Connector]) -> Iterator[tuple[str, str]]:
    """Yield the scope and the name of each extra-config key.

    A scope is the connector's name, and the keys around the key.
    """

    def walk(scope: str, mapping: dict[str, Any]) -> Iterator[tuple[str, str]]:
        for key, value in mapping.items():
            yield scope, key
            yield from walk(f"{scope}.{key}", _mapping(value))

    return (found for connector in connectors for found in walk(connector.name, connector.extra))


def _role(instance: Instance, connectors: list[Connector]) -> Role:
    outer = {connector.kind: connector.role for connector in reversed(connectors)}
    stage = "encode" if outer.get("ec") == "ec_producer" else _STAGES.get(outer.get("kv", ""), "all")
    loads: set[str] = set()
    saves: set[str] = set()
    decode_first = False
    for connector in connectors:
        recipe = connector.recipe
        if recipe is None or recipe.medium is None or recipe.children:
            continue
        decode_first |= recipe.proxy == "decode-first" or bool(connector.extra.get(recipe.decode_first_if or ""))
        # We do not see what an offload tier evicts.
        if recipe.role_loads(connector.role, connector.extra) and (recipe.medium != "offload" or recipe.lossless):
            loads.add(recipe.medium)
        if recipe.role_saves(connector.role, connector.extra):
            saves.add(recipe.medium)
            if recipe.saves_in_decode(connector.role, connector.extra):
                saves.add(IN_DECODE)
    unknown = sorted({each.name for each in connectors if not (each.recipe and each.recipe.medium)})
    return Role(
        instance.stage or stage,
        tuple(sorted(loads)),
        tuple(sorted(saves)),
        decode_first,
        instance.args.get("headless") is True or instance.configure_only,
        tuple(unknown),
    )


def _mapping(value: object) -> dict[str, Any]:
    """Return the value if it is a mapping, or else an empty one. The target itself refuses a bad value."""
    return value if isinstance(value, dict) else {}
