"""This module reads a language model's dimensions from its config.json, whatever words its family has for them."""

from collections.abc import Mapping
from typing import Any

from ascendsim.protocol.oracle import ModelShape

# A model with an encoder for images or audio keeps its language model under one of these keys.
_NESTED = ("text_config", "llm_config", "language_config", "thinker_config")
# These are the words of GPT-2, BLOOM, MPT, ChatGLM, T5 and Whisper for the usual keys.
_SYNONYMS = {
    "num_attention_heads": ("n_head", "n_heads", "num_heads", "decoder_attention_heads"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers", "decoder_layers"),
    "num_key_value_heads": ("multi_query_group_num",),
    "hidden_size": ("n_embd", "n_embed", "d_model", "dim"),
    "vocab_size": ("padded_vocab_size",),
    "max_position_embeddings": ("n_positions", "max_seq_len", "seq_length"),
}


def text_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config of the language model, with its dimensions under the usual keys."""
    if nested := next(filter(None, map(config.get, _NESTED)), None):
        return text_config(nested)
    usual = {key: config[other] for key, others in _SYNONYMS.items() for other in others if config.get(other)}
    return {**usual, **config}


def shape_of(config: Mapping[str, Any]) -> ModelShape:
    text = text_config(config)
    heads = int(text["num_attention_heads"])
    latent = text.get("kv_lora_rank")  # MLA caches one latent vector and one rotary key, whatever the heads
    sizes = {
        "layers": int(text["num_hidden_layers"]),
        "kv_heads": 1 if latent else int(text.get("num_key_value_heads") or heads),
        "head_size": int(
            text["qk_rope_head_dim"] or latent if latent else text.get("head_dim") or int(text["hidden_size"]) // heads
        ),
        "vocab_size": int(text["vocab_size"]),
        "query_heads": heads,
        "hidden_size": int(text["hidden_size"]),
    }
    if min(sizes.values()) < 1:
        raise ValueError(sizes)
    return ModelShape(**sizes)
