"""A model is its config.json: a bundled preset, a folder's, or a hub's. Weights are never read."""

import contextlib
import itertools
import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ascendsim.errors import suggest
from ascendsim.files.watched import note_input
from ascendsim.protocol.messages import Quantisation
from ascendsim.protocol.oracle import ModelShape
from ascendsim.scenario import drafters, hubs, safetensors
from ascendsim.scenario.devices import find_device
from ascendsim.scenario.dimensions import shape_of, text_config
from ascendsim.scenario.presets import PRESETS, merged, preset_for, preset_named, quantisation_in, quantisation_named
from ascendsim.scenario.schema import Scenario, source_of
from ascendsim.scenario.tokenizer import (
    ASCII_TOKENS,
    LETTER_TOKENS,
    byte_tokenizer,
    letter_tokenizer,
    without_tokenizer,
)

_MAX_CONFIG_BYTES = 16 << 20


_BESIDE_THE_CONFIG = ("*processor_config.json", "tokenizer*.json", "chat_template.json", "vocab.json", "merges.txt")
_QUANTISATION = "quant_model_description.json"
_PUBLISHED_MXFP8 = {"quant_method": "mxfp8", "weight_block_size": [1, 32], "ignored_layers": ["lm_head", "*.gate"]}


@dataclass(frozen=True)
class Model:
    """This is what a run knows about a model: its config, its dimensions and its small files. It has no weights."""

    config: dict[str, Any]
    shape: ModelShape
    files: dict[str, str]  # what the target finds in the model's folder
    quantisation: Quantisation | None = None
    guesses: tuple[str, ...] = ()  # These say what about the config is not known to be true.
    folder: Path | None = None  # The config came from this folder, and not from a preset.
    notes: tuple[str, ...] = ()

    @property
    def architectures(self) -> list[str]:
        return list(self.config.get("architectures") or [])

    @property
    def text_config(self) -> dict[str, Any]:
        return text_config(self.config)

    @property
    def marks(self) -> list[int]:
        """Return the token ids that have a meaning for images and videos."""
        found = (mark for key, mark in self.config.items() if re.fullmatch("(vision|image|video).*token_id", key))
        return [mark for mark in found if isinstance(mark, int)]

    @property
    def image_marks(self) -> list[int]:
        """Return the tokens that stand for an image in a prompt. The list is empty if we do not know them."""
        found = [self.config.get(f"{name}_token_id") for name in ("vision_start", "image", "vision_end")]
        return found if None not in found else []  # type: ignore[return-value]

    @property
    def text_tokens(self) -> range:
        """Return the longest range of token ids in which no id marks an image."""
        edges = sorted({-1, self.shape.vocab_size, *(mark for mark in self.marks if mark < self.shape.vocab_size)})
        return max((range(low + 1, high) for low, high in itertools.pairwise(edges)), key=len)


def find_model(scenario: Scenario) -> Model:
    model, flags = _find(scenario), {flag for each in scenario.instances.values() for flag in each.args}
    model = replace(model, shape=_overridden_shape(model, scenario))
    model = _with_letters(model) if scenario.has_real_frontend else model
    if scenario.workload.has_images and "vision_config" not in model.config:
        problem = f"the model {scenario.model} takes no images"
        raise source_of(scenario).error(("workload", "images"), problem, "Use `model: qwen3-vl-tiny`.")
    if model.quantisation and _methods(scenario) & {"mxfp8", "modelopt_mxfp8"}:  # ModelSlim has not made this one.
        model = _with_config(model, model.config | {"quantization_config": _PUBLISHED_MXFP8})
    if (_is_quantised(scenario) or model.quantisation) and _QUANTISATION not in model.files:
        schemes = model.quantisation or quantisation_named(
            quantisation_in(scenario.model) or _usual_bits(scenario), model.config
        )
        model = replace(model, quantisation=schemes, files=model.files | {_QUANTISATION: _describe(model, schemes)})
    if speculative := next(filter(drafters.has_draft_model, drafters.speculative_configs(scenario)), None):
        model = _with_draft_model(model, speculative, scenario)
    if any(flag.startswith("speculative-config") or flag == "-sc" for flag in flags):
        return replace(model, shape=replace(model.shape, draft_acceptance=scenario.draft_acceptance))
    return model


def _with_letters(model: Model) -> Model:
    """Return the model with the tokenizer of a real frontend. Its letters end before the marks of images."""
    count = max(1, min(LETTER_TOKENS, model.shape.vocab_size - ASCII_TOKENS, *model.marks))
    files = without_tokenizer(model.files)
    files |= letter_tokenizer(count, model.files, model.image_marks)
    return replace(model, shape=replace(model.shape, vocab_size=count), files=files)


def _overridden_shape(model: Model, scenario: Scenario) -> ModelShape:
    """Return the shape after `--hf-overrides`. If instances differ, tokens must fit the smallest vocabulary."""
    shapes = []
    for overrides in (each.args.get("hf-overrides") for each in scenario.instances.values()):
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, ZeroDivisionError):
            shapes.append(_model(merged(model.config, overrides or {}), {}).shape)  # The target judges bad ones.
    smallest = min(shapes, key=lambda shape: (shape.vocab_size, shape.head_size), default=model.shape)
    return replace(smallest, image_tokens=model.shape.image_tokens, video_tokens=model.shape.video_tokens)


def _is_quantised(scenario: Scenario) -> bool:
    return "ascend" in _methods(scenario)


def _methods(scenario: Scenario) -> set[str]:
    """Return the methods of quantisation that the instances ask for."""
    return {str(each.args.get(flag)) for each in scenario.instances.values() for flag in ("quantization", "-q")}


def _with_config(model: Model, config: dict[str, Any]) -> Model:
    return replace(model, config=config, files=model.files | {hubs.CONFIG: json.dumps(config)}, quantisation=None)


def _usual_bits(scenario: Scenario) -> str:
    choice = preset_named(scenario.model)
    bits: str = choice.preset.get("usual_bits", "w8a8") if choice else "w8a8"
    return f"{bits}-mxfp" if find_device(scenario).generation == "A5" else bits


def _with_draft_model(model: Model, speculative: dict[str, Any], scenario: Scenario) -> Model:
    name, guesses = str(speculative["model"]), model.guesses
    is_here = os.path.isfile(source_of(scenario).path("instances", name) / "config.json")
    if is_here or preset_named(name):
        config = _find(scenario.model_copy(update={"model": name})).config
    elif speculative.get("method") in (None, "draft_model") and (preset := preset_for(name)):
        config = _find(scenario.model_copy(update={"model": preset})).config
    elif "mtp" in str(speculative.get("method")):  # Its layers are in the model's own checkpoint.
        config = model.config
    else:
        config = drafters.stand_in(speculative, model.text_config)
        if speculative.get("method") == "dspark" and (choice := preset_named(scenario.model)):
            config |= choice.preset.get("dspark", {})
        if name != drafters.TINY:
            guesses += (f"The draft model {name} is not here, so one layer of attention stands in for it.",)
    return replace(model, files=model.files | {f"{drafters.FOLDER}/config.json": json.dumps(config)}, guesses=guesses)


def _describe(model: Model, schemes: Quantisation) -> str:
    """Return the general part of a quant_model_description.json. The guest adds each weight when it is asked for."""
    text = model.text_config
    described: dict[str, Any] = {"version": "1.0.0", "model_quant_type": schemes.experts}
    described["group_size"] = 32 if "MXFP" in schemes.experts or schemes.experts == "W4A16" else 0
    layers = [f"model.layers.{index}.self_attn" for index in range(model.shape.layers)]
    if text.get("q_lora_rank") and text.get("kv_lora_rank") and schemes.linear == "W8A8_DYNAMIC":
        described["model.norm.bias"] = "FLOAT"  # With static scales, ModelSlim also gives each norm a bias.
    # Models with an indexer or with MXFP weights choose 8-bit KV by their arguments instead.
    by_arguments = "MXFP" in schemes.experts or any("index" in key or "sparse" in key for key in text)
    if schemes.has_8_bit_kv and not by_arguments:
        latent = text.get("kv_lora_rank")
        described |= {"fa_quant_type": "FAKQuant"} if latent else {"kv_cache_type": "C8"}
        described |= {f"{layer}.{'fa_k.scale' if latent else 'k_proj.kv_cache_scale'}": "FLOAT" for layer in layers}
    return json.dumps(described)


def _find(scenario: Scenario) -> Model:
    name, source = scenario.model, source_of(scenario)
    if choice := preset_named(name):
        preset = choice.preset
        files = {name: json.dumps(content) for name, content in preset.get("files", {}).items()}
        special = preset.get("special_tokens")
        tokenizer = {"tokenizer.json": byte_tokenizer(special, preset.get("first_special", 256))} if special else {}
        has_dspark = any(each.get("method") == "dspark" for each in drafters.speculative_configs(scenario))
        config = preset["config"] | (preset.get("with_dspark", {}) if has_dspark else {})
        is_as_published = find_device(scenario).generation == "A5" and not (
            choice.quantisation or _is_quantised(scenario)
        )
        config |= preset.get("on_950", {}) if is_as_published else {}
        model = _model(config, files | tokenizer)
        shape = replace(model.shape, **preset.get("largest_items", {}))
        return replace(model, shape=shape, quantisation=choice.quantisation, guesses=choice.guesses)
    path, notes = source.path("model", name), []
    if os.path.exists(path):
        note_input(file := path / "config.json" if path.is_dir() else path)
    elif hubs.is_hub_id(name, source.path("model", ".")):
        fetched = _from_hub(scenario)
        file = fetched.folder / hubs.CONFIG
        notes.append(f"The config of {name} came from {fetched.hub}.")
    else:
        raise source.error(("model",), f"'{name}' is no preset, folder or hub id", suggest(name, PRESETS))
    try:
        with file.open("rb") as stream:
            config = json.loads(stream.read(_MAX_CONFIG_BYTES))
        patterns = (_QUANTISATION, *(_BESIDE_THE_CONFIG if "vision_config" in config else ()))
        others = (other for pattern in patterns for other in file.parent.glob(pattern))
        files = {other.name: other.read_text(errors="replace") for other in others}
        model = _model(config, files | safetensors.headers_in(file.parent))
        return replace(model, folder=file.parent, notes=tuple(notes))
    except OSError as error:
        problem = f"cannot read {file}: {error.strerror}"
    except json.JSONDecodeError as error:
        problem = f"{file}:{error.lineno} is not valid JSON: {error.msg}"
    except KeyError as error:
        problem = f"{file} does not give the model's {error}"
    except (ValueError, TypeError, AttributeError, ZeroDivisionError, RecursionError):
        problem = f"{file} does not give the model's dimensions as positive numbers"
    raise source.error(("model",), problem, "Name a folder with a Hugging Face config.json, or a preset.")


def _model(config: dict[str, Any], files: dict[str, str]) -> Model:
    return Model(config, shape_of(config), files | {"config.json": json.dumps(config)})


def _from_hub(scenario: Scenario) -> hubs.Fetched:
    try:
        return hubs.fetch(scenario.model)
    except hubs.NotFetchedError as error:
        problem = f"'{scenario.model}' is no folder, and no hub gave a config.json for it ({error})"
        remedy = "Check the name and the network, or use one of the presets in docs/models.md."
        raise source_of(scenario).error(("model",), problem, remedy) from None
