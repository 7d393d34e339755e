"""This module lists a checkpoint's tensors: from its own headers, or from the config of a well-known architecture."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ascendsim.guest.compat import quantisation
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.protocol.messages import CHECKPOINT_HEADERS, Quantisation

Shape = tuple[int, ...]
Listing = dict[str, tuple[Shape, torch.dtype]]

_TYPES = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32, "I8": torch.int8, "U8": torch.uint8}
_TYPES |= {"I32": torch.int32, "I64": torch.int64, "F8_E4M3": torch.float8_e4m3fn}
_W8A8 = Quantisation("W8A8_DYNAMIC", "W8A8_DYNAMIC", has_8_bit_kv=False)
ARCHITECTURES = tuple(
    f"{name}ForCausalLM" for name in ("Llama", "Qwen2", "Qwen3", "Qwen3Moe", "DeepseekV2", "DeepseekV3")
)


def listing_for(model_config: Any, most: float = math.inf) -> Listing | None:
    """Return the name, the shape and the type of each tensor, or None if they are not known or too many."""
    folder = Path(run_spec().model_folder)
    config = model_config.hf_config.to_dict()
    if model_config.runner_type != "generate" or model_config.is_multimodal_model:
        return None
    if (folder / CHECKPOINT_HEADERS).is_file() and not model_config.hf_overrides:
        headers = json.loads((folder / CHECKPOINT_HEADERS).read_bytes())
        if all(kind in _TYPES for _, kind in headers.values()):
            return {name: (tuple(shape), _TYPES[kind]) for name, (shape, kind) in headers.items()}
    is_known = not model_config.quantization or run_spec().quantisation == _W8A8
    if (
        not is_known
        or next(iter(config.get("architectures") or ()), None) not in ARCHITECTURES
        or "index_topk" in config
    ):
        return None
    found: Listing = {}
    for name, shape in shapes_of(config):
        found |= (
            _quantised(name, shape, model_config.dtype)
            if model_config.quantization
            else {name: (shape, model_config.dtype)}
        )
        if len(found) > most:
            return None
    return found


def shapes_of(config: dict[str, Any]) -> Iterator[tuple[str, Shape]]:
    """Yield the tensors that Hugging Face's transformers saves for one of `ARCHITECTURES`."""
    width = config["hidden_size"]
    yield "model.embed_tokens.weight", (config["vocab_size"], width)
    yield "model.norm.weight", (width,)
    if not config.get("tie_word_embeddings"):
        yield "lm_head.weight", (config["vocab_size"], width)
    for index in range(config["num_hidden_layers"]):
        attention = _latent_attention(config) if config.get("kv_lora_rank") else _attention(config)
        tensors = {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
        for module, own in (("self_attn", attention), ("mlp", _feed_forward(config, index))):
            yield from ((f"model.layers.{index}.{module}.{name}", shape) for name, shape in own)
        yield from ((f"model.layers.{index}.{name}", shape) for name, shape in tensors.items())


def _attention(config: dict[str, Any]) -> Iterator[tuple[str, Shape]]:
    width, heads, family = config["hidden_size"], config["num_attention_heads"], config["architectures"][0]
    head_size = config.get("head_dim") or width // heads
    kv_heads = config.get("num_key_value_heads") or heads
    for part, count in (("q", heads), ("k", kv_heads), ("v", kv_heads)):
        yield f"{part}_proj.weight", (count * head_size, width)
        if config.get("attention_bias") or family.startswith("Qwen2"):
            yield f"{part}_proj.bias", (count * head_size,)
    yield "o_proj.weight", (width, heads * head_size)
    if config.get("attention_bias") and not family.startswith("Qwen2"):
        yield "o_proj.bias", (width,)
    if family.startswith("Qwen3"):
        yield from (("q_norm.weight", (head_size,)), ("k_norm.weight", (head_size,)))


def _latent_attention(config: dict[str, Any]) -> Iterator[tuple[str, Shape]]:
    width, heads, latent = config["hidden_size"], config["num_attention_heads"], config["kv_lora_rank"]
    plain, rotary, value = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    if rank := config.get("q_lora_rank"):
        yield "q_a_proj.weight", (rank, width)
        yield "q_a_layernorm.weight", (rank,)
    yield f"q{'_b' if rank else ''}_proj.weight", (heads * (plain + rotary), rank or width)
    yield "kv_a_proj_with_mqa.weight", (latent + rotary, width)
    yield "kv_a_layernorm.weight", (latent,)
    yield "kv_b_proj.weight", (heads * (plain + value), latent)
    yield "o_proj.weight", (width, heads * value)


def _feed_forward(config: dict[str, Any], index: int) -> Iterator[tuple[str, Shape]]:
    width = config["hidden_size"]
    experts = config.get("n_routed_experts") or config.get("num_experts") or config.get("num_local_experts")
    is_skipped = index % (config.get("moe_layer_freq") or 1) or (index + 1) % (config.get("decoder_sparse_step") or 1)
    is_dense = index < (config.get("first_k_dense_replace") or 0) or index in (config.get("mlp_only_layers") or ())
    sizes = {"": config["intermediate_size"]}
    if experts and not (is_skipped or is_dense):
        yield "gate.weight", (experts, width)
        if config.get("topk_method") == "noaux_tc":
            yield "gate.e_score_correction_bias", (experts,)
        sizes = {f"experts.{expert}.": config["moe_intermediate_size"] for expert in range(experts)}
        if shared := config.get("n_shared_experts"):
            sizes["shared_experts."] = shared * config["moe_intermediate_size"]
    for prefix, size in sizes.items():
        for part, shape in (("gate", (size, width)), ("up", (size, width)), ("down", (width, size))):
            yield f"{prefix}{part}_proj.weight", shape
            if config.get("mlp_bias"):
                yield f"{prefix}{part}_proj.bias", shape[:1]


def _quantised(name: str, shape: Shape, dtype: torch.dtype) -> Listing:
    """Return the tensors that ModelSlim saves for one of the model's own."""
    prefix, rows = name.removesuffix(".weight"), shape[0]
    scheme = quantisation.scheme_of(prefix) if prefix != name else "FLOAT"
    if scheme == "FLOAT":
        return {name: (shape, dtype)}
    found: Listing = {f"{prefix}.weight_{part}": ((rows, 1), dtype) for part in ("scale", "offset")}
    if scheme == "W8A8":
        found |= {f"{prefix}.input_{part}": ((1,), dtype) for part in ("scale", "offset")}
        found |= {f"{prefix}.deq_scale": ((rows,), torch.float32), f"{prefix}.quant_bias": ((rows,), torch.int32)}
    return found | {name: (shape, torch.int8)}
