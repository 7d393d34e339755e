"""These rules shape the results of the target's own ops, so that the tested releases need no compiler.

`tox -e releases` compares them with the target's compiled meta kernels.
"""

from typing import Any

import torch
from torch import Tensor

from ascendsim.guest.instrument.placeholders import inert
from ascendsim.guest.ops.native import Rule
from ascendsim.guest.ops.rules import like, plan

_MX_MODE = 2


def _floats(near: Tensor, *shape: int) -> Tensor:
    """Return an empty float32 tensor on the device of `near`."""
    return near.new_empty(shape, dtype=torch.float32)


def _integers(near: Tensor, *shape: int) -> Tensor:
    """Return an empty int32 tensor on the device of `near`."""
    return near.new_empty(shape, dtype=torch.int32)


def _add_rms_norm(x: Tensor, *args: Any, **options: Any) -> tuple[Tensor, ...]:
    """Return the normed sum, the reciprocal of each row's RMS, and the sum itself."""
    return like(x), _floats(x, *x.shape[:-1], 1), like(x)


def _gating(x: Tensor, k: int, *args: Any, **options: Any) -> tuple[Tensor, ...]:
    """Return the weights and the ids of each token's `k` experts, and the scores of all experts."""
    return x.new_empty((len(x), k)), _integers(x, len(x), k), _floats(x, *x.shape)


def _routing(
    x: Tensor, expert_idx: Tensor, *, active_num: int, active_expert_range: list[int], quant_mode: int, **options: Any
) -> tuple[Tensor, ...]:
    """Return the tokens sorted by expert, their row indices, each expert's number of tokens, and the scales."""
    rows = expert_idx.numel()
    if active_num > 0:
        rows = min(rows, active_num)
    first, end = active_expert_range
    expanded = x.new_empty((rows, x.shape[1]), dtype=x.dtype if quant_mode == -1 else torch.int8)
    row_indices = _integers(x, expert_idx.numel())
    counts = x.new_empty(end - first, dtype=torch.int64)
    return expanded, row_indices, counts, _floats(x, rows)


def _halved(x: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Return the 8-bit result of a SwiGLU over `width` columns, and its scales."""
    return x.new_empty((*x.shape[:-1], width // 2), dtype=torch.int8), _floats(x, *x.shape[:-1])


def _grouped_swiglu(x: Tensor, weight: Tensor, *args: Any, **options: Any) -> tuple[Tensor, ...]:
    weights_per_element = 8 if weight.dtype == torch.int32 else 1  # Weights of four bits are packed.
    output, scales = _halved(x, weight.shape[2] * weights_per_element)
    return output, scales, _floats(x)


def _mx_swiglu(x: Tensor, *args: Any, quant_mode: int, **options: Any) -> Any:
    """Shape a SwiGLU with an MXFP8 result. Any other mode is left to the target's meta kernel."""
    if quant_mode != _MX_MODE:
        return NotImplemented
    shape = *x.shape[:-1], x.shape[-1] // 2
    scale_pairs = -(-shape[-1] // 64)  # This rounds up.
    scales = x.new_empty((*shape[:-1], scale_pairs, 2), dtype=torch.float8_e8m0fnu)
    return x.new_empty(shape, dtype=torch.float8_e4m3fn), scales, x.new_empty(shape)


def _selected(query: Tensor, key: Tensor, count: int, values: Any, value_type: Any) -> tuple[Tensor, Tensor]:
    """Return an indexer's choice of tokens from a paged cache, and their scores if those are wanted."""
    shape = (*query.shape[:-2], key.shape[-2], count)
    return _integers(query, *shape), query.new_empty(shape if values else (0,), dtype=value_type)


def _indexer(query: Tensor, key: Tensor, *args: Any, sparse_count: int, return_value: bool = False, **_: Any) -> Any:
    score_type = query.dtype if query.is_floating_point() else torch.float32
    return _selected(query, key, sparse_count, return_value, score_type)


def _quantised_indexer(query: Tensor, key: Tensor, *args: Any, return_value: int = 0, **options: Any) -> Any:
    count = options["topk"] if "topk" in options else args[3]
    score_type = torch.float32 if return_value == 2 else torch.bfloat16
    return _selected(query, key, count, return_value, score_type)


def _indexer_with_candidates(
    query: Tensor, key: Tensor, *args: Any, candidate_mode: int = 3, candidate_topk_blocks: int = 2048, **options: Any
) -> Any:
    """Return an indexer's chosen tokens and their scores, and then its candidate blocks and their number.

    Only mode 1 makes candidates, from which later layers choose. In the other modes, those two results are empty.
    """
    rows = query.shape[:-2]
    heads = key.shape[-2]
    tokens, scores = _quantised_indexer(query, key, *args, **options)
    if candidate_mode != 1:
        return tokens, scores, _integers(query, 0), _integers(query, 0)
    candidates = _integers(query, *rows, heads, candidate_topk_blocks)
    return tokens, scores, candidates, _integers(query, rows.numel(), heads)


def _sparse_attention(query: Tensor, key: Tensor, *args: Any, return_softmax_lse: bool = False, **options: Any) -> Any:
    """Return the output, and each softmax's maximum and sum. Those two are empty unless they are wanted."""
    heads = key.shape[-2]
    shape = (heads, len(query), query.shape[1] // heads) if return_softmax_lse else (0,)
    return like(query), _floats(query, *shape), _floats(query, *shape)


def _shared_kv_attention(q: Tensor, *, return_softmax_lse: bool = False, **options: Any) -> tuple[Tensor, Tensor]:
    """Return the output, and the logarithm of each softmax's sum, which is empty unless it is wanted."""
    lse_shape = (*q.shape[:-1], 1) if return_softmax_lse else (0,)
    return like(q), _floats(q, *lse_shape)


def _compressor(
    x: Tensor, wkv: Any, wgate: Any, state: Any, ape: Any, norm: Tensor, sin: Tensor, *a: Any, **k: Any
) -> Any:
    return x.new_empty((len(sin), len(norm)))


def _compressor_metadata(cos: Tensor, sin: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """Return the cosines, the sines and the slots of the compressed tokens."""
    *_, slot_format, _ratio, count, _requests = args
    shape = (count, 1, 1, cos.shape[1])
    slots = _integers(cos, count, 2) if slot_format == 2 else _integers(cos, count)
    return cos.new_empty(shape), sin.new_empty(shape), slots


def _hyper_connection(x: Tensor, *args: Any, **options: Any) -> tuple[Tensor, ...]:
    """Return each token's mix of its residual streams, and the two sets of weights for `npu_hc_post`."""
    *tokens, streams, width = x.shape
    mixed = x.new_empty((*tokens, width), dtype=torch.bfloat16)
    return mixed, _floats(x, *tokens, streams), _floats(x, *tokens, streams, streams)


def _chunk_states(
    k: Tensor, w: Tensor, u: Tensor, *args: Any, initial_state: Tensor, cu_seqlens: Any, chunk_indices: Any, **_: Any
) -> tuple[Tensor, ...]:
    """Return the recurrent state of each chunk, the new values, and each sequence's final state."""
    heads = u.shape[1]
    state_shape = k.shape[3], u.shape[3]
    final_states = initial_state.new_empty((len(cu_seqlens) - 1, heads, *state_shape))
    chunk_states = k.new_empty((len(k), heads, len(chunk_indices) // 2, *state_shape))
    return chunk_states, like(u), final_states


def _attention_residual(prefix: Tensor, addend: Any, *args: Any, return_materialized: bool = False, **_: Any) -> Any:
    output = like(prefix)
    summed = prefix if addend is None else like(prefix)
    materialized = like(prefix) if return_materialized else output
    return output, summed, materialized


def _outputs(*args: Any, **options: Any) -> tuple[Tensor, ...]:
    """Return the tensors that `mla_preprocess` was given for its results."""
    names = "q_out0", "kv_cache_out0", "q_out1", "kv_cache_out1", "inner_out"
    return tuple(options[name] for name in names)


_IN_PLACE = (
    "transpose_kv_cache_by_block npu_scatter_pa_kv_cache swap_blocks_batch batch_matmul_transpose store_kv_block "
    "inplace_partial_rotary_mul npu_scatter_nd_update_sk npu_scatter_nd_update_v2 dispatch_ffn_combine "
    "indexer_compress_epilog_v2"
)
_PLANS = (
    "npu_sparse_attn_sharedkv npu_quant_lightning_indexer_v2 npu_vllm_quant_lightning_indexer "
    "npu_generic_block_sparse_attention"
)
RULES: dict[str, Rule] = {
    **dict.fromkeys(_IN_PLACE.split(), inert),
    **{f"{name}_metadata": plan for name in _PLANS.split()},
    "npu_add_rms_norm_bias": _add_rms_norm,
    "npu_gemma_rms_norm": lambda x, *args: _add_rms_norm(x)[:2],
    "npu_apply_top_k_top_p": like,
    "rotary_embedding": lambda positions, query, key, *args: (like(query), like(key)),
    # Experts
    "moe_gating_top_k": _gating,
    "moe_gating_top_k_hash": _gating,
    "npu_moe_init_routing_custom": _routing,
    "npu_dequant_swiglu_quant": lambda x, **options: _halved(x, x.shape[-1]),
    "npu_swiglu_group_quant": _mx_swiglu,
    "grouped_matmul_swiglu_quant_weight_nz": _grouped_swiglu,
    "grouped_matmul_swiglu_quant_v2": lambda x, weight, weight_scale, *a, **k: _halved(x, weight_scale[0].shape[-1]),
    "grouped_matmul_swiglu_quant_weight_nz_tensor_list": lambda x, weight, *args, **options: (
        *_halved(x, weight[0].shape[1]),
        _floats(x, len(x)),
    ),
    # Latent, sparse and compressed attention
    "mla_preprocess": _outputs,
    "npu_lightning_indexer": _indexer,
    "npu_vllm_quant_lightning_indexer": _indexer,
    "npu_quant_lightning_indexer_v2": _quantised_indexer,
    "npu_quant_lightning_indexer_v3": _indexer_with_candidates,
    "npu_sparse_flash_attention": _sparse_attention,
    "npu_sparse_attn_sharedkv": _shared_kv_attention,
    "compressor": _compressor,
    "compressor_metadata": _compressor_metadata,
    "compressor_metadata_out": lambda *args: args[-3:],
    "npu_hc_pre_v2": _hyper_connection,
    "npu_hc_post": lambda x, residual, *args: like(residual),
    "attn_res_fwd": _attention_residual,
    "attn_res_fwd_with_expert_add": lambda prefix, *args, **options: (like(prefix), like(prefix)),
    # Recurrent layers
    "npu_causal_conv1d_custom": lambda output, *args, **options: output,
    "npu_fused_gdn_gating": lambda log, a, b, *args, **options: (_floats(a, 1, *a.shape), b.new_empty((1, *a.shape))),
    "npu_recurrent_gated_delta_rule": lambda query, key, value, *a, **k: like(value).to(torch.bfloat16),
    "chunk_gated_delta_rule_fwd_h": _chunk_states,
    "chunk_fwd_o": lambda q, k, v, *args, **options: like(v),
}
