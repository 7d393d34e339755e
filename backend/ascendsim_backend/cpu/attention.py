"""These are the reference kernels for attention and the KV cache. Parameters are those of torch_npu's schemas."""

import ctypes
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ascendsim.guest.npu import memory
from ascendsim.guest.npu.memory import host
from ascendsim_backend.cpu.launching import launch, like, require, require_floats, unmodelled
from ascendsim_backend.cpu.layers import by_name

_NO_WINDOW = 2**31 - 1
_MASK_SIDE = 2048


def _store(op: str, key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor) -> None:
    require(
        key.dim() == value.dim() == 3 and key_cache.dim() == value_cache.dim() == 4,
        op,
        "keys have 3 dimensions, and caches 4",
    )
    require(
        key.dtype == value.dtype == key_cache.dtype == value_cache.dtype,
        op,
        "keys, values and caches must have one type",
    )
    require(slots.dtype in (torch.int32, torch.int64), op, "slots must be int32 or int64")
    require(slots.shape == key.shape[:1] and key.shape[1:] == key_cache.shape[2:], op, "the shapes do not agree")

    def action() -> None:
        rows = host(slots) >= 0  # the others are padding
        chosen, (blocks, size) = host(slots)[rows].long(), key_cache.shape[:2]
        require((chosen < blocks * size).all(), op, "a slot lies outside the cache")
        for source, cache in ((key, key_cache), (value, value_cache)):
            host(cache)[chosen // size, chosen % size] = host(source)[rows]

    launch(op, action)


def _npu_reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    _store("_npu_reshape_and_cache", key, value, key_cache, value_cache, slot_indices)


def npu_scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *,
    cache_mode: str | None = "PA_NZ",
    **options: Any,
) -> None:
    op = "npu_scatter_pa_kv_cache"
    if options.get("scatter_mode") == "NHSD":  # of vllm-ascend's own kernel
        key_cache, value_cache, options["scatter_mode"] = key_cache.transpose(1, 2), value_cache.transpose(1, 2), None
    nz_shaped = key_cache.shape[2:] != key.shape[1:]
    require(
        cache_mode in (None, "Norm") or nz_shaped,
        op,
        "a cache of [blocks, block size, heads, size] needs cache_mode Norm",
    )
    unmodelled(op, options | {"the NZ layout": cache_mode not in (None, "Norm")})
    _store(op, key, value, key_cache, value_cache, slot_mapping)


def _tokens_of(op: str, cache: Tensor, table: Tensor, start: int, end: int) -> Tensor:
    size = cache.shape[1]
    require(end <= len(table) * size, op, "a sequence is longer than its row of the block table")
    blocks = table[: -(-end // size)].long()
    require(((blocks >= 0) & (blocks < len(cache))).all(), op, "a block lies outside the cache")
    return cache[blocks].flatten(0, 1)[start:end]


def npu_gather_pa_kv_cache(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    seq_offset: Tensor | None = None,
    is_seq_lens_cumsum: bool = False,
) -> None:
    op = "npu_gather_pa_kv_cache"
    unmodelled(op, {"is_seq_lens_cumsum": is_seq_lens_cumsum})

    def action() -> None:
        lengths = host(seq_lens).tolist()
        starts = [0] * len(lengths) if seq_offset is None else host(seq_offset).tolist()
        for cache, out in ((key_cache, key), (value_cache, value)):
            rows = zip(host(block_tables), starts, lengths, strict=False)
            tokens = torch.cat([_tokens_of(op, host(cache), table, start, start + n) for table, start, n in rows])
            host(out)[: len(tokens)] = tokens.reshape(len(tokens), *out.shape[1:])

    launch(op, action)


def npu_paged_cache_load(*sources: Tensor, key: Tensor, value: Tensor, seq_starts: Tensor | None = None) -> None:
    key_cache, value_cache, block_table, context_lens = sources
    npu_gather_pa_kv_cache(key_cache, value_cache, block_table, context_lens, key, value, seq_offset=seq_starts)


def _attend(
    op: str,
    tensors: Sequence[Tensor],
    table: Tensor | None,
    ends: Sequence[int],
    lengths: Sequence[int],
    scale: float,
    mask: Tensor | None,
) -> None:
    """Compute attention. `ends` are cumulative. `lengths` are cumulative too, unless there is a block table."""
    query, key, value, out = tensors
    require_floats(op, query, key, value)
    require(
        table is None or (table.dtype == torch.int32 and not table.is_cpu),
        op,
        "the block table must be int32, on the NPU",
    )
    require(table is None or key.shape[1] % 16 == 0, op, "the block size must be a multiple of 16")
    require(
        list(ends) == sorted(ends) and ends[-1] == len(query),
        op,
        "query lengths must be cumulative, and end at the last token",
    )
    require(
        len(ends) == len(lengths) and (table is None or len(table) >= len(ends)),
        op,
        "each sequence needs a length and a row",
    )
    require(query.shape[1] % key.shape[-2] == 0, op, "the query heads must be a multiple of the KV heads")

    def action() -> None:
        for row, (start, end) in enumerate(itertools.pairwise([0, *ends])):
            if table is None:
                pair = [host(each)[lengths[row - 1] if row else 0 : lengths[row]] for each in (key, value)]
            else:
                pair = [_tokens_of(op, host(each), host(table)[row], 0, lengths[row]) for each in (key, value)]
            count, known = end - start, len(pair[0])
            if not 0 < count <= known and (mask is not None or not known or not count):  # a graph's padding
                host(out)[start:end] = 0
                continue
            q, k, v = (each.float().transpose(0, 1) for each in (host(query)[start:end], *pair))
            seen = None if mask is None else torch.ones(count, known, dtype=torch.bool).tril(known - count)
            result = functional.scaled_dot_product_attention(
                q[None], k[None], v[None], seen, scale=scale, enable_gqa=True
            )
            host(out)[start:end] = result[0].transpose(0, 1).reshape(count, *out.shape[1:])

    launch(op, action)


def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Any = None,
    actual_seq_lengths_kv: Any = None,
    block_table: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = _NO_WINDOW,
    next_tokens: int = _NO_WINDOW,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    op, kv_heads = "npu_fused_infer_attention_score", num_key_value_heads or num_heads
    out, _ = options.pop("out", None), options.pop("workspace", None)
    masked = sparse_mode not in (0, 3) or (sparse_mode == 0 and atten_mask is not None)
    unmodelled(
        op, options | {f"layout {input_layout}": input_layout != "TND", f"a mask in sparse mode {sparse_mode}": masked}
    )
    require(query.dim() == 3 and query.shape[1] == num_heads, op, "a TND query must be [tokens, num_heads, size]")
    require(actual_seq_lengths is not None and actual_seq_lengths_kv is not None, op, "TND needs both lists of lengths")
    if sparse_mode == 3:
        _check_causal(op, atten_mask)
    if block_table is not None:
        key, value = (
            each.transpose(1, 2) if each.dim() == 4 else each.unflatten(2, (kv_heads, -1)) for each in (key, value)
        )
        require(key.shape[1] == block_size, op, "block_size must be that of the cache")
    require(
        key.shape[-2:] == (kv_heads, query.shape[2]), op, "keys must have num_key_value_heads heads of the query's size"
    )
    results = tuple(out) if out else (memory.empty((*query.shape[:2], value.shape[-1]), query.dtype), like(query[:0]))
    # The lengths are host values, so a graph keeps those that it was last given.
    ends, lengths = (memory.values(each).tolist() for each in (actual_seq_lengths, actual_seq_lengths_kv))
    _attend(op, (query, key, value, results[0]), block_table, ends, lengths, scale, atten_mask)
    return results


npu_fused_infer_attention_score.out = npu_fused_infer_attention_score  # type: ignore[attr-defined]
_causal_masks: set[int] = set()


def _check_causal(op: str, mask: Tensor | None) -> None:
    rule = f"sparse mode 3 needs a {_MASK_SIDE} x {_MASK_SIDE} mask that hides the upper triangle"
    require(mask is not None and mask.shape[-2:] == (_MASK_SIDE, _MASK_SIDE), op, rule)
    if mask is not None and mask.data_ptr() not in _causal_masks:
        require((host(mask).bool() == torch.ones(_MASK_SIDE, _MASK_SIDE, dtype=torch.bool).triu(1)).all(), op, rule)
        _causal_masks.add(mask.data_ptr())


def _npu_paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
    *,
    workspace: Tensor | None = None,
) -> None:
    op = "_npu_paged_attention"
    require(context_lens.is_cpu and context_lens.dtype == torch.int32, op, "context_lens must be int32, on the CPU")
    require((query.shape[1], key_cache.shape[2]) == (num_heads, num_kv_heads), op, "the head counts do not agree")
    ends = range(1, len(query) + 1)
    _attend(op, (query, key_cache, value_cache, out), block_table, ends, context_lens.tolist(), scale_value, None)


def transpose_kv_cache_by_block(
    key_caches: Sequence[Tensor],
    value_caches: Sequence[Tensor],
    block_ids: Tensor,
    block_size: int,
    heads: int,
    head_size: int,
    splits: int,
    layers: int,
) -> None:
    """Interleave the tokens of each block. A block arrives with one run of tokens from each prefill rank."""

    def action() -> None:
        blocks = host(block_ids).long()
        for cache in map(host, (*key_caches[:layers], *value_caches[:layers])):
            runs = cache[blocks].reshape(len(blocks), splits, block_size, -1)
            cache[blocks] = runs.transpose(1, 2).reshape(len(blocks), *cache.shape[1:])

    launch("transpose_kv_cache_by_block", action)


def swap_blocks_batch(sources: Tensor, destinations: Tensor, sizes: Tensor, direction: int, *hints: Any) -> None:
    copies = list(zip(destinations.tolist(), sources.tolist(), sizes.tolist(), strict=True))
    launch("swap_blocks_batch", lambda: list(itertools.starmap(ctypes.memmove, copies)))


def _workspace(query: Tensor, *args: Any, **options: Any) -> Tensor:
    return memory.empty((0,), torch.uint8)


TORCH_NPU = by_name(
    _npu_reshape_and_cache, npu_scatter_pa_kv_cache, npu_gather_pa_kv_cache, npu_fused_infer_attention_score,
    _npu_paged_attention,
) | dict.fromkeys(
    ("_npu_fused_infer_attention_score_get_max_workspace", "_npu_paged_attention_get_workspace"), _workspace
)  # fmt: skip
ATB = by_name(npu_paged_cache_load)
C_ASCEND = by_name(npu_scatter_pa_kv_cache, transpose_kv_cache_by_block, swap_blocks_batch)
