"""A scenario may name a draft model that exists only on its own servers. This module makes one that stands in."""

from typing import Any

from ascendsim.scenario.schema import Scenario

FOLDER = "draft"  # This is inside the model's folder.
TINY = "draft-tiny"  # This name asks for the stand-in itself, which is then no guess.
_SIZES = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "intermediate_size": 4096}


def speculative_configs(scenario: Scenario) -> list[dict[str, Any]]:
    found = (each.args.get("speculative-config") for each in scenario.instances.values())
    return [each for each in found if isinstance(each, dict)]


def has_draft_model(speculative: object) -> bool:
    return isinstance(speculative, dict) and speculative.get("model") not in (None, "ngram", "[ngram]", "suffix")


def stand_in(speculative: dict[str, Any], target: dict[str, Any]) -> dict[str, Any]:
    """Return a config for the method's usual architecture, with plain attention. `target` is the text config."""
    method, layers = speculative.get("method"), target["num_hidden_layers"]
    shared = {key: target[key] for key in ("hidden_size", "vocab_size", "max_position_embeddings") if key in target}
    config = _SIZES | shared | {"num_hidden_layers": 1, "hidden_act": "silu", "torch_dtype": "bfloat16"}
    if method in ("dspark", "dflash"):
        taps = {"target_layer_ids": sorted({0, layers // 2 - 1, layers - 2}), "mask_token_id": target["vocab_size"] - 1}
        return config | taps | {
            "architectures": ["Qwen3DSparkModel" if method == "dspark" else "DFlashDraftModel"],
            "model_type": "qwen3",
            "block_size": speculative.get("num_speculative_tokens"),
            "num_target_layers": layers,
            "target_num_hidden_layers": layers,
            "dflash_config": taps,
            "markov_rank": 256,
        }  # fmt: skip
    if method in ("eagle", "eagle3"):
        taps = {"eagle_aux_hidden_state_layer_ids": [1, layers // 2, layers - 1] if layers > 3 else [0, 1, 2]}
        return (
            config
            | taps
            | {
                "architectures": ["LlamaForCausalLM"],
                "model_type": "llama",
                "draft_vocab_size": target["vocab_size"],
            }
        )
    return config | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"}
