"""These rules shape the ops of packages that are in the target's image, but on no package index.

We cannot read those packages, so each rule follows the way in which the target uses the results.
The target can read a rule's docstring and its parameters, as those of the op.
"""

from typing import Any

import torch
from torch import Tensor

from ascendsim.guest.instrument.placeholders import inert
from ascendsim.guest.ops.rules import like, plan

_MX_BLOCK = 64  # This number of elements share two scales.


def _chunked(q: Tensor, k: Tensor, v: Tensor, *args: Any, initial_state: Any = None, **options: Any) -> Any:
    """Return the output of a chunked recurrent layer and its final state. The other eight results are None."""
    output = like(v.transpose(1, 2) if options.get("layout") == "BNSD" else v)
    final_state = None if initial_state is None else like(initial_state)
    return output, final_state, *[None] * 8


def _paged_attention(q: Tensor, *args: Any, qv: Any = None, return_softmax_lse: bool = False, **options: Any) -> Any:
    """Return the output, and the log of each softmax's sum if that is wanted. `qv` is a latent query's content."""
    output = like(q if qv is None else qv)
    return (output, q.new_empty((q.shape[1], len(q)), dtype=torch.float32)) if return_softmax_lse else output


def _convolution(x: Tensor, *args: Any, head_num: int = 0, **options: Any) -> Tensor:
    if head_num:
        x = x.unflatten(-1, (head_num, -1)).transpose(0, 1)
    return like(x)


def _selected(query: Tensor, *args: Any, **options: Any) -> Any:
    """Return the tokens that an indexer chooses, and their scores if those are wanted.

    If it is asked for candidate blocks, those and their counts follow.
    """
    count = options.get("topk") or next(each for each in args if isinstance(each, int))
    shape = len(query), 1, count
    scores = query.new_empty(shape if options.get("return_value") else 0, dtype=torch.bfloat16)
    results = query.new_empty(shape, dtype=torch.int32), scores
    if (blocks := options.get("candidate_topk_blocks")) is None:
        return results
    sizes = [(*shape[:2], blocks), shape[:2]] if blocks > 0 else [0, 0]
    return *results, *(query.new_empty(each, dtype=torch.int32) for each in sizes)


def _indexer_query(x: Tensor, query: Tensor, weight: Tensor, head_weight: Tensor, *args: Any, **options: Any) -> Any:
    """Return an indexer's query in four bits, its scales, and the weight of each head."""
    heads = len(x), len(head_weight)
    width = len(weight) // len(head_weight)
    return (
        x.new_empty((*heads, width // 2), dtype=torch.uint8),
        x.new_empty((*heads, 2 * width // _MX_BLOCK), dtype=torch.uint8),
        x.new_empty(heads, dtype=torch.float32),
    )


def _pools(query: Tensor, *args: Any, topk: int, pool_size: int, **options: Any) -> Any:
    """Return the chosen tokens. Those of the pool that is still open come last."""
    tokens = query.new_empty((len(query), topk + pool_size - 1), dtype=torch.int32)
    scores = query.new_empty((len(query), topk // pool_size), dtype=torch.float32)
    return tokens, scores


def _pooled_keys(x: Tensor, weight: Tensor, *args: Any, cu_seqlens: Tensor, cmp_ratio: int, **options: Any) -> Tensor:
    """Return a key for each pool that the tokens may complete."""
    most_pools = len(x) // cmp_ratio + len(cu_seqlens) - 1
    return x.new_empty((min(len(x), most_pools), len(weight)))


def _pages(query: Tensor, *args: Any, block_table: Tensor, topk: int = 0, return_choice: int = 0, **_: Any) -> Any:
    """Return a score for each page, for each head and token. Or return the best pages, and perhaps their scores."""
    page_count = topk if return_choice else block_table.shape[1]
    shape = query.shape[1], len(query), page_count
    scores = query.new_empty(shape, dtype=torch.float32)
    pages = query.new_empty(shape, dtype=torch.int32)
    results_by_choice = scores, pages, (pages, scores)
    return results_by_choice[return_choice]


def _attention(query: Tensor, *args: Any, head_dim_v: int = 0, layout_out: str = "TND", **options: Any) -> Any:
    """Return the output, and the logarithm of each softmax's sum. An 8-bit query gives a 16-bit output."""
    tokens, heads, width = query.shape
    shape = (heads, tokens) if layout_out == "NTD" else (tokens, heads)
    dtype = query.dtype if query.itemsize > 1 else torch.bfloat16
    output = query.new_empty((*shape, head_dim_v or width), dtype=dtype)
    return output, query.new_empty((heads, tokens), dtype=torch.float32)


def _latent_prolog(*, token_x: Tensor, weight_uk: Tensor, weight_dq: Tensor, kr_cache: Tensor, **options: Any) -> Any:
    """Return the query's two parts and their scales, and then the normed query and its scales."""
    tokens = token_x.shape[:-1]
    heads, _, rank = weight_uk.shape
    kind = options["kv_cache"].dtype if options.get("query_quant_mode") else torch.bfloat16
    return (
        token_x.new_empty((*tokens, heads, rank), dtype=kind),
        token_x.new_empty((*tokens, heads, kr_cache.shape[-1]), dtype=torch.bfloat16),
        token_x.new_empty((tokens.numel(), heads, 1), dtype=torch.float32),
        token_x.new_empty((*tokens, weight_dq.shape[1])),
        token_x.new_empty((tokens.numel(), 1), dtype=torch.float32),
    )


def _gated_mx(*, x: Tensor, **options: Any) -> Any:
    """Return the 8-bit result of a gate, which is half as wide as its input, and the scales."""
    width = x.shape[-1] // 2
    scale_pairs = -(-width // _MX_BLOCK)  # This rounds up.
    scales = x.new_empty((*x.shape[:-1], scale_pairs, 2), dtype=torch.uint8)
    return x.new_empty((*x.shape[:-1], width), dtype=torch.float8_e4m3fn), scales


def _union(indices: Tensor, counts: Tensor, *args: Any, **options: Any) -> Any:
    return like(indices), like(counts), like(indices)


def _experts(x: Tensor, chosen: Tensor, weights: Tensor, first: Any, *args: Any, **options: Any) -> Any:
    """Return the output, and the number of tokens for each local expert. The experts come as a list, or stacked.

    The target searches an op's docstring for its options. This one takes `activation` and `activation_params`.
    """
    local_experts = len(first) if len(first) > 1 else len(first[0])
    return like(x), chosen.new_empty(local_experts)


def _wide_plan(*args: Any, **options: Any) -> Tensor:
    return plan().repeat(2)


_ATTENTIONS = "flash_attn quant_flash_attn flash_mla sparse_flash_mla mixed_quant_sparse_flash_mla"
_PLANNED = f"{_ATTENTIONS} generic_block_sparse_attention lightning_indexer quant_lightning_indexer"
RULES: dict[str, dict[str, Any]] = {
    "fla_npu": {
        "_get_direct_op": inert,
        "causal_conv1d_fn": _convolution,
        "causal_conv1d_update": lambda x, *args, out=None, **options: like(x) if out is None else out,
        "recurrent_gated_delta_rule": lambda q, k, v, *args, **options: like(v),
        "recurrent_kda": lambda q, k, v, *args, **options: (like(v), None),
        "chunk_kda_fwd": _chunked,
        "chunk_gated_delta_rule_fwd": _chunked,
    },
    "cann_ops_transformer": {
        "load": inert,  # An op's builder would compile it.
        **dict.fromkeys(_ATTENTIONS.split(), _attention),
        **dict.fromkeys(("generic_block_sparse_attention", "quant_flash_mla", "quant_sparse_flash_mla"), _attention),
        **{f"{name}_metadata": plan for name in _PLANNED.split()},
        "quant_flash_mla_metadata": lambda *args, **options: plan().repeat(2, 1),
        "quant_sparse_flash_mla_metadata": _wide_plan,
        "lightning_indexer": _selected,
        "quant_lightning_indexer": _selected,
        "key_pool": _pooled_keys,
        "pool_key_indexer": _pools,
        "msa_index_score": _pages,
        "msa_index_score_v2": _pages,
        "kv_compress_epilog": inert,
        "indexer_quant_cache": inert,
        "mla_prolog": _latent_prolog,
        "get_symm_buffer_for_mega_moe": plan,
        "mega_moe": _experts,
        "text_gated_residual": lambda x, *args, channels, **options: [
            x.new_empty((*x.shape[:-1], width)) for width in (x.shape[-1] // channels, channels)
        ],
    },
    "cann_ops_nn": {
        "load": inert,
        "union_sparse_gen": _union,
        "union_sparse_gen_launch": _union,
        "situ_mx_quant": _gated_mx,
    },
    "ops": {
        "indexer_prologue_qw": _indexer_query,
        "quant_sparse_lightning_indexer": _selected,
        "quant_sparse_lightning_indexer_metadata": plan,
        "mixed_quant_sparse_flash_mla": inert,  # It writes into its argument `out`.
        "mixed_quant_sparse_flash_mla_metadata": plan,
    },
    "flash_attn_npu_3": {
        "get_scheduler_metadata": lambda *args, **options: plan().view(torch.uint8),
        "flash_attn_with_kvcache": _paged_attention,
    },
    "flashinfer": {"quant_flash_attn_metadata": plan, "quant_flash_attn": _attention},
}
