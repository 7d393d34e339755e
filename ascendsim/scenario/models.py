"""A model is its config.json: a bundled preset, a folder's, or a hub's. Weights are never read."""

import itertools
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascendsim.errors import suggest
from ascendsim.inputs import note_input
from ascendsim.oracle import ModelShape
from ascendsim.scenario.schema import Scenario, source_of

PRESETS: dict[str, Any] = json.loads((Path(__file__).parent.parent / "data" / "models.json").read_text())
_MAX_CONFIG_BYTES = 16 << 20


_BESIDE_THE_CONFIG = ("*processor_config.json", "tokenizer*.json", "chat_template.json", "vocab.json", "merges.txt")
_QUANTISATION = "quant_model_description.json"


@dataclass(frozen=True)
class Model:
    config: dict[str, Any]
    shape: ModelShape
    files: dict[str, str]  # what the target finds in the model's folder

    @property
    def architectures(self) -> list[str]:
        return list(self.config.get("architectures") or [])

    @property
    def text_tokens(self) -> range:
        """Return the longest range of token ids in which no id marks an image."""
        marks = [mark for key, mark in self.config.items() if re.fullmatch("(vision|image|video).*token_id", key)]
        edges = sorted({-1, self.shape.vocab_size, *(mark for mark in marks if isinstance(mark, int))})
        return max((range(low + 1, high) for low, high in itertools.pairwise(edges)), key=len)

    @property
    def weight_bits(self) -> int:
        """Return the bits of each weight, for a model that is quantised."""
        described = self.files.get(_QUANTISATION, "") + json.dumps(self.config.get("quantization_config"))
        return 4 if re.search(r'"W4A|bits": 4', described) else 8


def find_model(scenario: Scenario) -> Model:
    model = _find(scenario)
    if scenario.workload.images and "vision_config" not in model.config:
        problem = f"the model {scenario.model} takes no images"
        raise source_of(scenario).error(("workload", "images"), problem, "Use `model: qwen3-vl-tiny`.")
    if any("ascend" in (each.args.get("quantization"), each.args.get("-q")) for each in scenario.instances.values()):
        model.files.setdefault(_QUANTISATION, '{"model_quant_type": "W8A8_DYNAMIC"}')
    return model


def _find(scenario: Scenario) -> Model:
    name, source = scenario.model, source_of(scenario)
    if preset := PRESETS.get(name.lower()):
        files = {name: json.dumps(content) for name, content in preset.get("files", {}).items()}
        tokenizer = {"tokenizer.json": _byte_tokenizer(preset["special_tokens"])} if "special_tokens" in preset else {}
        return _model(preset["config"], files | tokenizer)
    path = source.path("model", name)
    if os.path.exists(path):
        note_input(file := path / "config.json" if path.is_dir() else path)
    elif re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        file = _from_hub(scenario)
    else:
        raise source.error(("model",), f"'{name}' is no preset, folder or hub id", suggest(name, PRESETS))
    try:
        with file.open("rb") as stream:
            config = json.loads(stream.read(_MAX_CONFIG_BYTES))
        patterns = (_QUANTISATION, *(_BESIDE_THE_CONFIG if "vision_config" in config else ()))
        others = (other for pattern in patterns for other in file.parent.glob(pattern))
        return _model(config, {other.name: other.read_text(errors="replace") for other in others})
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
    text = config.get("text_config") or config
    heads = int(text["num_attention_heads"])
    latent = text.get("kv_lora_rank")  # MLA caches one latent vector and one rotary key, whatever the heads
    sizes = {
        "layers": int(text["num_hidden_layers"]),
        "kv_heads": 1 if latent else int(text.get("num_key_value_heads") or heads),
        "head_size": int(
            text["qk_rope_head_dim"] if latent else text.get("head_dim") or int(text["hidden_size"]) // heads
        ),
        "vocab_size": int(text["vocab_size"]),
        "query_heads": heads,
        "hidden_size": int(text["hidden_size"]),
    }
    if min(sizes.values()) < 1:
        raise ValueError(sizes)
    return Model(
        config,
        ModelShape(**sizes, positional="vision_config" not in config),
        files | {"config.json": json.dumps(config)},
    )


def _byte_tokenizer(special: list[str]) -> str:
    """Return a tokenizer with a token for each byte, and then the special tokens. An image processor needs one."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = map(chr, [*visible, *range(256, 512 - len(visible))])
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": [{"id": 256 + index, "content": token} | flags for index, token in enumerate(special)],
            "pre_tokenizer": bytewise,
            "decoder": bytewise,
            "model": {"type": "BPE", "vocab": {letter: index for index, letter in enumerate(alphabet)}, "merges": []},
        }
    )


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
