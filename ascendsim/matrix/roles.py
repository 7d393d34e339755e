"""The built-in matrix has each connector, in each role, with each position of its switches.

A cell's *subject* is the instance that has the role. Its peers and its workload make that role do real work.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ascendsim.matrix.caches import CACHES, CacheSetting
from ascendsim.matrix.registry import Registered, Sources
from ascendsim.scenario.recipes import CacheKind, Layer, Option, Recipe, Setting, all_recipes

ROLES = ("producer", "consumer", "both")
# Small engines start quickly.
SMALL_ENGINE = {
    "max-model-len": 2048,
    "max-num-seqs": 4,
    "max-num-batched-tokens": 1024,
    "num-gpu-blocks-override": 128,
}
_WORKLOAD = {"requests": 4, "input_tokens": [450, 700], "output_tokens": 8, "shared_prefix_tokens": 384}
_IN_TURN = {"prefixes": 2, "concurrency": 1}
_WORKLOADS: dict[str | None, dict[str, Any]] = {
    "pool": _IN_TURN,
    "offload": _IN_TURN | {"requests": 6, "prefixes": 3},
    "encoder": _IN_TURN | {"images": 1, "shared_prefix_tokens": 0},
}
_ONE_REQUEST_OF_BLOCKS = {"max-model-len": 768, "num-gpu-blocks-override": 8}


@dataclass(frozen=True)
class InstanceRole:
    """An instance role says what one instance of a cell does: its stage, and its role in each connector."""

    name: str
    stage: str
    role: str | None  # its role in the cell's connector
    beside: str | None = None  # its role in the recipe's `beside`


def role_cells(
    registered: Sequence[Registered], own: Mapping[str, Recipe], sources: Sources
) -> Iterator[tuple[str, dict[str, str], dict[str, Any]]]:
    """Yield each cell's name, values and scenario."""
    recipes = all_recipes(own)
    for connector in _subjects(registered, own, recipes):
        recipe = recipes.get(connector.name, Recipe(separate_hosts=True))  # we cannot know how to set its ports
        has = partial(sources.has, connector) if sources.knows(connector) else lambda word: True
        for role, chosen, cache in _variants(connector, recipe, has):
            switches = {"cache": cache} if cache else {switch: name for switch, name, _ in chosen}
            suffix = ",".join(f"{switch}={name}" for switch, name in switches.items())
            options = [option for _, _, option in chosen]
            scenario = _Cell(connector, role, recipe, options, recipes, has, cache and CACHES[cache]).scenario()
            if recipe.medium == "offload" or connector.name in own:  # a cell's workload fits any tier
                kept = recipe.model_dump(exclude_defaults=True, include=_MEANING)
                if recipe.medium == "offload":
                    kept["lossless"] = True
                scenario["recipes"] = {connector.name: kept}
            values = {"connector": connector.name, "role": role} | switches
            yield "/".join(filter(None, (connector.name, role, suffix))), values, scenario


def _variants(
    connector: Registered, recipe: Recipe, has: Callable[[str], bool]
) -> Iterator[tuple[str, Sequence[tuple[str, str, Option]], CacheKind | None]]:
    """Yield each cell's role, the position of each switch, and its kind of cache.

    The other kinds of cache meet only the role that loads, and only the first position of each switch.
    """
    loading = "kv_consumer" if recipe.medium == "handoff" else "kv_both"
    for role in (f"{connector.kind}_{role}" for role in ROLES):
        offered = [
            [(switch, name, option) for name, option in options.items() if _offered(option, role, has)]
            for switch, options in recipe.switches.items()
        ]
        combinations = list(itertools.product(*filter(None, offered)))
        yield from ((role, chosen, None) for chosen in combinations)
        yield from ((role, combinations[0], cache) for cache in recipe.caches if role == loading)


_MEANING = set(Recipe.model_fields) - set(Layer.model_fields) - {"switches", "caches", "separate_hosts", "workload"}


def _subjects(
    registered: Sequence[Registered], own: Mapping[str, Recipe], recipes: Mapping[str, Recipe]
) -> list[Registered]:
    """Return the connectors that get cells, the KV connectors first. An alias of another one gets none."""
    found = {each.name: each for each in registered}
    for name, recipe in own.items():
        for kind in ("kv", "ec"):
            if f"{kind}_connector_module_path" in recipe.config:
                found[name] = Registered(kind, name, None)
    aliases: set[str] = set()
    for name in found:
        if name in recipes and name not in recipes[name].aliases:
            aliases.update(recipes[name].aliases)
    subjects = [each for name, each in found.items() if name not in aliases]
    return sorted(subjects, key=lambda each: (each.kind != "kv", each.name))


def _offered(option: Option, role: str, has: Callable[[str], bool]) -> bool:
    """Return whether the option suits this role, and the target's source knows all that it needs."""
    renamed = (key.split("|") for key in option.extra if "|" in key)
    known = all(map(has, option.requires)) and all(any(map(has, names)) for names in renamed)
    return known and (not option.roles or role in option.roles)


@dataclass(frozen=True)
class _Cell:
    """This class builds the scenario for one connector in one role, with one choice of its options."""

    connector: Registered
    role: str
    recipe: Recipe
    options: list[Option]
    recipes: Mapping[str, Recipe]
    has: Callable[[str], bool]
    cache: CacheSetting | None

    @property
    def for_cache(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.cache.for_medium(self.medium) if self.cache else ({}, {})

    @property
    def medium(self) -> str:
        if self.connector.kind == "ec":
            return "encoder"
        return self.recipe.medium or ("pool" if self.role == "kv_both" else "handoff")

    @property
    def beside(self) -> str | None:
        return next((layer.beside for layer in (*self.options, self.recipe) if layer.beside), None)

    def _model(self) -> str:
        if self.cache:
            return self.cache.model
        if self.medium == "encoder":
            return "qwen3-vl-tiny"
        return "qwen3-tiny"

    def scenario(self) -> dict[str, Any]:
        members = self._members()
        instances = {member.name: self._instance(member) for member in members}
        sizes = {
            f"${member.stage}_tp": instances[member.name]["args"].get("tensor-parallel-size", 1) for member in members
        }
        for index, member in enumerate(members):
            if self.recipe.separate_hosts:
                instances[member.name]["host"] = f"node{index}"
            values = {"$index": str(index + 1), "$port": 36000 + 100 * index, "$role": member.role}
            instances[member.name] = _filled(
                instances[member.name], {"$prefill_tp": 1, "$decode_tp": 1} | sizes | values
            )
        return {
            "version": 1,
            "model": self._model(),
            "instances": instances,
            "workload": _WORKLOAD | _WORKLOADS.get(self.medium, {}) | self.recipe.workload | self.for_cache[1],
        }

    def _members(self) -> list[InstanceRole]:
        """Return the cell's instances: the subject, and the peers that make its role do real work."""
        role = self.role
        if self.medium == "offload":
            return [InstanceRole("server", "all", role)]
        if self.medium == "pool" or role == "ec_both":
            return [InstanceRole("peer", "all", f"{self.connector.kind}_both"), InstanceRole("subject", "all", role)]
        prefill = InstanceRole("prefill", "prefill", role=None, beside="kv_producer")
        decode = InstanceRole("decode", "decode", role=None, beside="kv_consumer")
        if self.medium == "encoder":
            encoder = InstanceRole("encode", "encode", "ec_producer")
            if self.beside:
                return [encoder, replace(prefill, role="ec_consumer"), decode]
            return [encoder, InstanceRole("server", "all", "ec_consumer")]
        if self.beside:
            if role == "kv_producer":
                return [replace(prefill, role=role), decode]
            return [prefill, replace(decode, role=role)]
        is_both = role.endswith("both")
        producer = InstanceRole("prefill", "prefill", role if is_both else "kv_producer")
        consumer = InstanceRole("decode", "decode", role if is_both else "kv_consumer")
        if role == "kv_producer":  # It serves two consumers. With only one, this cell would repeat the consumer's.
            return [producer, consumer, replace(consumer, name="decode2")]
        return [producer, consumer]

    def _instance(self, member: InstanceRole) -> dict[str, Any]:
        args: dict[str, Any] = (
            SMALL_ENGINE | (_ONE_REQUEST_OF_BLOCKS if self.medium == "offload" else {}) | self.for_cache[0]
        )
        env: dict[str, str | None] = {}
        configs: dict[str, list[dict[str, Any]]] = {"kv": [], "ec": []}

        def add(kind: str, name: str, role: str, layers: Sequence[Layer]) -> None:
            config: dict[str, Any] = {f"{kind}_connector": name, f"{kind}_role": role}
            extra: dict[str, Any] = {}
            for setting in _settings(layers, member.stage):
                config |= setting.config
                extra |= {self._spelling(key): value for key, value in setting.extra.items()}
                args.update(setting.args)
                env.update(setting.env)
            configs[kind].append(config | ({f"{kind}_connector_extra_config": extra} if extra else {}))

        if self.beside and member.beside:
            add("kv", self.beside, member.beside, [self.recipes.get(self.beside, Recipe())])
        if member.role:
            options = [option for option in self.options if member.role == self.role or not option.subject_only]
            add(self.connector.kind, self.connector.name, member.role, [self.recipe, *options])
        for kind, listed in configs.items():
            if len(listed) > 1:
                nested = {"kv_connector_extra_config": {"connectors": listed}}
                listed = [{"kv_connector": "MultiConnector", "kv_role": member.beside} | nested]
            args.update({f"{kind}-transfer-config": config for config in listed})
        return {"stage": member.stage, "args": args} | ({"env": env} if env else {})

    def _spelling(self, key: str) -> str:
        """Return the name of a key that the target knows. A renamed key has its names as "one|other"."""
        names = key.split("|")
        return next(filter(self.has, names[:-1]), names[-1])


def _settings(layers: Sequence[Layer], stage: str) -> Iterator[Setting]:
    for layer in layers:
        yield layer
        if stage != "all":
            yield getattr(layer, stage)


def _filled(value: Any, values: Mapping[str, Any]) -> Any:
    """Return a copy of nested data, with each placeholder such as "$port" replaced by its value."""
    if isinstance(value, dict):
        return {key: _filled(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, values) for item in value]
    return values.get(value, value) if isinstance(value, str) else value
