"""A recipe says what a connector's roles are meant to do, and how to make them do it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field
from ruamel.yaml import YAML

from ascendsim.files.package import DATA
from ascendsim.scenario.sections import Environment, Flags, Positive, Section

Medium = Literal["handoff", "pool", "offload", "encoder"]
CacheKind = Literal["latent", "sparse", "compressed", "recurrent", "window"]
RoleName = Literal["kv_producer", "kv_consumer", "kv_both", "ec_producer", "ec_consumer", "ec_both"]

_LOADERS: dict[Medium | None, list[RoleName]] = {
    "handoff": ["kv_consumer"],
    "pool": ["kv_producer", "kv_both"],
    "offload": ["kv_both"],
    "encoder": ["ec_consumer", "ec_both"],
}
_SAVERS = _LOADERS | {"handoff": ["kv_producer"], "encoder": ["ec_producer", "ec_both"]}


class Setting(Section):
    """A setting is what a cell gives to an instance."""

    config: dict[str, Any] = Field(default={}, description="Fields of the transfer config.")
    extra: dict[str, Any] = Field(default={}, description="Its extra config. For a|b, the first that the target has.")
    args: Flags = {}
    env: Environment = {}


class Layer(Setting):
    """A layer has settings for every instance, and further settings for the instances of each stage."""

    encode: Setting = Field(default=Setting(), description="For the encoder alone.")
    prefill: Setting = Field(default=Setting(), description="For the prefill side alone.")
    decode: Setting = Field(default=Setting(), description="For the decode side alone.")
    beside: str | None = Field(default=None, description="The connector that hands KV from prefill to decode.")


class Option(Layer):
    """An option is one position of a switch."""

    roles: list[RoleName] = Field(default=[], description="Only these roles' cells get it.")
    subject_only: bool = Field(default=False, description="The cell's peers do not get it.")
    requires: list[str] = Field(default=[], description="Connectors, modules, or strings in the connector's source.")


class LoadSwitch(Section):
    """A load switch is a key in a connector's extra config that turns the loading of KV on or off."""

    key: str
    roles: list[RoleName] = []


class SaveSwitch(LoadSwitch):
    """A save switch is a key in a connector's extra config that turns the saving of KV on or off."""

    requires: str | None = Field(default=None, description="It counts only if the target's source has this text.")
    in_decode: bool = Field(default=False, description="With it, a prompt is saved in the first decode step.")


class AddressKey(Section):
    """A key of the transfer config, or of its extra config, decides an address of the connector."""

    scheme: Literal["tcp", "ipc"] = "tcp"
    default: Positive | None = Field(default=None, description="The first TCP port, if the key is not set.")


class Recipe(Layer):
    """A recipe describes one connector: which of its roles load and save KV, and which settings it needs."""

    aliases: list[str] = []
    medium: Medium | None = None
    loads: list[RoleName] | None = None
    saves: list[RoleName] | None = None
    load_switches: list[LoadSwitch] = Field(default=[], description="The first that is set overrides `loads`.")
    save_switches: list[SaveSwitch] = Field(default=[], description="The first that is set overrides `saves`.")
    lossless: bool = Field(default=False, description="An offload tier is large enough to keep everything.")
    children: str | None = Field(default=None, description="The extra-config key that lists nested connectors.")
    proxy: Literal["prefill-first", "decode-first"] = "prefill-first"
    decode_first_if: str | None = Field(default=None, description="An extra-config key that turns the order around.")
    is_pushed: bool = Field(default=False, description="The proxy tells the encoder where its consumer listens.")
    paths: dict[str, str] = Field(default={}, description="Extra-config keys that name a folder, and their defaults.")
    addresses: dict[str, AddressKey] = Field(default={}, description="The keys that decide its ports and ipc paths.")
    unsupported: str | None = Field(default=None, description="What it needs that ascendsim does not model.")
    switches: dict[str, dict[str, Option]] = {}
    caches: list[CacheKind] = Field(default=[], description="Each of these kinds of cache gets a cell of its own.")
    separate_hosts: bool = Field(default=False, description="Each instance of a cell gets a host of its own.")
    workload: dict[str, Any] = {}

    def role_loads(self, role: str, extra: Mapping[str, Any]) -> bool:
        usual = _LOADERS.get(self.medium, []) if self.loads is None else self.loads
        return _is_on(self.load_switches, role, extra, usual)

    def role_saves(self, role: str, extra: Mapping[str, Any] = {}) -> bool:
        usual = _SAVERS.get(self.medium, []) if self.saves is None else self.saves
        return _is_on(self.save_switches, role, extra, usual)

    def saves_in_decode(self, role: str, extra: Mapping[str, Any]) -> bool:
        return _is_on([switch for switch in self.save_switches if switch.in_decode], role, extra, ())


def _is_on(switches: Sequence[LoadSwitch], role: str, extra: Mapping[str, Any], usual: Sequence[str]) -> bool:
    keys = (switch.key for switch in switches if not switch.roles or role in switch.roles)
    return bool(next((extra[key] for key in keys if key in extra), role in usual))


@functools.cache
def _bundled() -> dict[str, Recipe]:
    data = YAML(typ="safe").load(DATA / "recipes.yaml")
    return {name: Recipe.model_validate(recipe) for name, recipe in data.items()}


def all_recipes(own: Mapping[str, Recipe]) -> dict[str, Recipe]:
    """Return every recipe under each of its names. The user's recipes replace the bundled ones."""
    recipes = (*_bundled().items(), *own.items())
    return {alias: recipe for name, recipe in recipes for alias in (name, *recipe.aliases)}
