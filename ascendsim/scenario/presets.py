"""A preset is a bundled model config. Its name may end in a quantisation, as in `glm-5.2-w4a8`.

In `data/models.json`, `like` names a preset that an entry changes. `also` names models with the same dimensions, and
`stands_in_for` names models whose true config is not public. `with_dspark` has the keys that differ in the checkpoint
that brings its own DSpark drafter, and `on_950` those of a published FP8 checkpoint, which only the 950 can run.
`dspark` has the keys in which the model's separate DSpark drafter differs from the usual stand-in.
`usual_bits` is the quantisation to assume if an instance asks for one and the name gives none. `special_tokens` are
for a model that cannot start without a tokenizer, and their ids count from `first_special`. `wrapper` has the keys of
a checkpoint that holds the preset's config as its `text_config`.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from ascendsim.files.package import DATA
from ascendsim.protocol.messages import Quantisation
from ascendsim.scenario.dimensions import text_config

_LISTED: dict[str, Any] = json.loads((DATA / "models.json").read_bytes())
_QUANTISATION = re.compile(r"(?<![a-z\d])(?:w(?P<weights>[48])a(?P<inputs>4|8|16)(?P<kv>-?c8)?|(?=mxfp8))")
_SAME_CONFIG = {"", "instruct", "chat", "it", "base", "meta", "bf16", "mxfp", "mxfp8", "quarot", "mtp", "models"}
_NOT_INHERITED = ("also", "stands_in_for")


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with the changes. Nested dicts are merged too."""
    nested = [key for key, value in changes.items() if isinstance(base.get(key), dict) and value is not None]
    return base | changes | {key: merged(base[key], changes[key]) for key in nested}


def _whole(name: str) -> dict[str, Any]:
    """Return a preset with all that it inherits through `like`."""
    own: dict[str, Any] = _LISTED[name]
    base = _whole(own["like"]) if "like" in own else {}
    return merged({key: value for key, value in base.items() if key not in _NOT_INHERITED}, own)


def _wrapped(preset: dict[str, Any]) -> dict[str, Any]:
    if not (wrapper := preset.get("wrapper")):
        return preset
    return {**preset, **wrapper, "config": wrapper["config"] | {"text_config": preset["config"]}}


PRESETS = {name: _wrapped(_whole(name)) for name in _LISTED}
_NAMES = {
    alias: name
    for name, preset in PRESETS.items()
    for alias in (name, *preset.get("also", ()), *preset.get("stands_in_for", ()))
}


@dataclass(frozen=True)
class Choice:
    """A choice is the preset and the quantisation that a model's name selects."""

    preset: dict[str, Any]
    quantisation: Quantisation | None
    guesses: tuple[str, ...]  # These say what about the config is not known to be true.


def preset_named(name: str) -> Choice | None:
    suffix = quantisation_in(name)
    base = name.lower().removesuffix(f"-{suffix}")
    if base not in _NAMES:
        return None
    preset = PRESETS[_NAMES[base]]
    guesses = []
    if base in preset.get("stands_in_for", ()):
        guesses.append(f"No config of {base} is public, so {_NAMES[base]} stands in for it.")
    elif preset.get("guessed"):
        guesses.append(f"Some dimensions of {base} are not public, and are guessed.")
    return Choice(preset, quantisation_named(suffix, preset["config"]) if suffix else None, tuple(guesses))


def preset_for(path: str) -> str | None:
    """Return the name of the preset that is in the path. A name does not count if it only starts another model's."""
    text = _as_named(path)
    fitting = [
        alias for alias in _NAMES if re.search(rf"(?<![a-z\d]){re.escape(alias)}(?![\w.]|-a?\d+b|-\d\b|-distill)", text)
    ]
    if not fitting:
        return None
    alias = max(fitting, key=len)
    if f"{alias}-base" in PRESETS and path != alias and "instruct" not in text:  # Its maker's base has no suffix.
        return f"{alias}-base"
    pruned = re.search(r"-e(?:xperts)?(\d+)(?![\w.])", text)  # Such a checkpoint keeps so many experts.
    if pruned and f"{alias}-e{pruned[1]}" in _NAMES:
        alias = f"{alias}-e{pruned[1]}"
    name = _NAMES[alias]
    return alias if alias in PRESETS[name].get("stands_in_for", ()) else name


def _as_named(path: str) -> str:
    """Spell a path as presets are. Hugging Face's cache has -- for /, and ModelScope's has ___ for a dot."""
    return path.lower().replace("--", "/").replace("___", ".").replace("_", "-")


def is_only_similar(path: str, preset: str) -> bool:
    """Return whether the model's name has a word that neither the preset's names nor a quantisation explain."""
    own = _NAMES.get(preset.removesuffix(f"-{quantisation_in(preset)}"))
    name = _QUANTISATION.sub("", _as_named(path))
    name = next((part for part in reversed(name.split("/")) if preset_for(part)), "")
    known = {word for alias, listed in _NAMES.items() if listed == own for word in alias.split("-")}
    return bool(set(name.split("-")) - known - _SAME_CONFIG)


def quantisation_in(path: str) -> str | None:
    """Return the quantisation that a model's path names, as the suffix for a preset's name."""
    text = path.lower().replace("_", "-")
    if not (found := _QUANTISATION.search(text)):
        return None
    suffix = f"w{found['weights'] or 8}a{found['inputs'] or 8}"
    if found["kv"]:
        suffix += "c8"
    if "mxfp" in text:
        suffix += "-mxfp"
    return suffix


def quantisation_named(suffix: str, config: dict[str, Any]) -> Quantisation:
    """Return the schemes that ModelSlim usually gives such a model. Mostly, only routed experts get 4 bits."""
    bits = suffix.removesuffix("-mxfp").removesuffix("c8").upper()
    is_mx = suffix.endswith("-mxfp")
    if bits.endswith("A16"):
        linear = "W8A16" if bits == "W8A16" else "FLOAT"
        experts = "W4A16" if bits == "W4A16" else "FLOAT"
        return Quantisation(linear, experts, False)
    has_experts = any("experts" in key and value for key, value in text_config(config).items())
    if bits == "W4A4" and not (is_mx or has_experts):  # Only dense models come with integers of 4 bits.
        return Quantisation("W4A4_FLATQUANT_DYNAMIC", "W4A4_FLATQUANT_DYNAMIC", "c8" in suffix)
    linear = "W8A8_MXFP8" if is_mx or bits == "W4A4" else "W8A8_DYNAMIC"
    if bits == "W8A8":
        experts = linear
    elif bits == "W4A8":
        experts = "W4A8_MXFP" if is_mx else "W4A8_DYNAMIC"
    else:
        experts = "W4A4_MXFP4"
    return Quantisation(linear, experts, "c8" in suffix)
