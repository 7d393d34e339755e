"""A model is its config.json: a bundled preset, a folder's, or a hub's. Weights are never read."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascendsim.errors import suggest
from ascendsim.oracle import ModelShape
from ascendsim.scenario.schema import Scenario, source_of

PRESETS: dict[str, Any] = json.loads((Path(__file__).parent.parent / "data" / "models.json").read_text())
_MAX_CONFIG_BYTES = 16 << 20


@dataclass(frozen=True)
class Model:
    config: dict[str, Any]
    shape: ModelShape


def find_model(scenario: Scenario) -> Model:
    name, source = scenario.model, source_of(scenario)
    if name.lower() in PRESETS:
        return _model(PRESETS[name.lower()]["config"])
    path = source.path("model", name)
    if os.path.exists(path):
        file = path / "config.json" if path.is_dir() else path
    elif re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        file = _from_hub(scenario)
    else:
        raise source.error(("model",), f"'{name}' is no preset, folder or hub id", suggest(name, PRESETS))
    try:
        with file.open("rb") as stream:
            return _model(json.loads(stream.read(_MAX_CONFIG_BYTES)))
    except OSError as error:
        problem = f"cannot read {file}: {error.strerror}"
    except json.JSONDecodeError as error:
        problem = f"{file}:{error.lineno} is not valid JSON: {error.msg}"
    except KeyError as error:
        problem = f"{file} does not give the model's {error}"
    except (ValueError, TypeError, AttributeError, ZeroDivisionError, RecursionError):
        problem = f"{file} does not give the model's dimensions as positive numbers"
    raise source.error(("model",), problem, "Name a folder with a Hugging Face config.json, or a preset.")


def _model(config: dict[str, Any]) -> Model:
    text = config.get("text_config") or config
    heads = int(text["num_attention_heads"])
    shape = ModelShape(
        layers=int(text["num_hidden_layers"]),
        kv_heads=int(text.get("num_key_value_heads") or heads),
        head_size=int(text.get("head_dim") or int(text["hidden_size"]) // heads),
        vocab_size=int(text["vocab_size"]),
    )
    if min(vars(shape).values()) < 1:
        raise ValueError(shape)
    return Model(config, shape)


def _from_hub(scenario: Scenario) -> Path:
    import huggingface_hub  # slow to import

    try:
        cached = huggingface_hub.try_to_load_from_cache(scenario.model, "config.json")
        return Path(
            cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(scenario.model, "config.json")
        )
    except Exception as error:  # its errors share no base class
        problem = f"'{scenario.model}' is no folder, and the hub gave no config.json for it ({type(error).__name__})"
        remedy = f"Check the name and the network, or use a preset: {', '.join(PRESETS)}."
        raise source_of(scenario).error(("model",), problem, remedy) from None
