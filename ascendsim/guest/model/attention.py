"""This module has the effects on KV of those native ops that we follow: plain attention, and connectors' copies.

Such a function is called an effect. Its parameter names are those of the op's schema. It returns True if it has handled
the call, and False for a form of call that it does not follow.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.model import following
from ascendsim.guest.model.caches import check_blocks
from ascendsim.guest.model.following import Follower, Sequences
from ascendsim.guest.npu import by_address, memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.races import accesses, transfers
from ascendsim.guest.ops.native import Effect

_WHOLE_MASK, _RIGHT_DOWN_CAUSAL = 0, 3  # These are values of `sparse_mode`.
_NO_MASK = "the attention kernel gets no causal mask"


def _in_forward(op: str, action: Callable[[Follower], None]) -> bool:
    """Count a kernel of the forward pass, and queue its work for the ledger. The call is always handled."""
    npu.timeline.count("device_ops", op)
    following.launch(action)
    return True


def _has_others(options: dict[str, Any], harmless: str = "") -> bool:
    """Return whether the call sets an option that we do not follow. `harmless` lists the names to ignore."""
    return any(value is not None for name, value in options.items() if name not in harmless.split())


def _reshape_and_cache(key: Tensor, value: Any, key_cache: Tensor, value_cache: Any, slot_indices: Tensor) -> bool:
    """Write keys and values into the slots of a paged cache, for the model or for a connector."""
    if value is None or value_cache is None or memory.is_made_up(slot_indices):
        return False
    if npu.scope != "runner":
        if following.is_swapped(key, value):
            key_cache, value_cache = value_cache, key_cache
        return _in_forward(
            "cache write", lambda follower: follower.kernel_writes(key_cache, value_cache, memory.values(slot_indices))
        )

    launched = accesses.latest()

    def put_back() -> None:
        """Copy KV back into the cache, after a connector has changed its layout."""
        slots = memory.values(slot_indices)
        rows = np.flatnonzero(slots >= 0)
        for source, cache in ((key, key_cache), (value, value_cache)):
            cells = memory.cells(cache, writing=True)
            blocks, offsets = np.divmod(slots[rows], cells.shape[1])
            check_blocks(blocks, cells)
            accesses.touch_rows(launched, cache, "write", blocks, offsets)
            cells[blocks, offsets] = memory.cells(source)[rows].reshape(len(rows), *cells.shape[2:])

    npu.queue.launch(put_back)
    return True


def _scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *,
    cache_mode: str = "PA_NZ",
    scatter_mode: str = "None",
    **options: Any,
) -> bool:
    """Treat the call as `_reshape_and_cache`, if the cache has a layout that we know."""
    if _has_others(options) or cache_mode != "Norm" or scatter_mode not in ("None", "NHSD"):
        return False
    if scatter_mode == "NHSD":
        key_cache, value_cache = key_cache.transpose(1, 2), value_cache.transpose(1, 2)
    return _reshape_and_cache(key, value, key_cache, value_cache, slot_mapping)


def _gather_pa_kv_cache(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    seq_offset: Tensor | None = None,
    seq_starts: Tensor | None = None,
    **options: Any,
) -> bool:
    """Copy each sequence's KV out of a paged cache, into `key` and `value`. We follow this for connectors only."""
    if npu.scope != "runner" or _has_others(options):
        return False
    starts = seq_offset if seq_offset is not None else seq_starts
    outputs = [memory.cells(out, writing=True) for out in (key, value)]
    launched = accesses.latest()
    accesses.made(launched, (key, value))

    def gather() -> None:
        table = memory.values(block_tables)
        done = 0
        for row, length in enumerate(memory.values(seq_lens)):
            start = 0 if starts is None else memory.values(starts)[row]
            positions = np.arange(length) + start
            for cache, out in zip((key_cache, value_cache), outputs, strict=True):
                cells = memory.cells(cache, writing=True)
                block_size = cells.shape[1]
                blocks = table[row][positions // block_size]
                offsets = positions % block_size
                check_blocks(blocks, cells)
                accesses.touch_rows(launched, cache, "read", blocks, offsets)
                out[done : done + length] = cells[blocks, offsets].reshape(length, *out.shape[1:])
            done += length

    npu.queue.launch(gather)
    return True


def _transpose_kv_cache_by_block(
    key_caches: Sequence[Tensor],
    value_caches: Sequence[Tensor],
    block_ids: Tensor,
    block_size: int,
    heads: int,
    head_size: int,
    splits: int,
    layers: int,
) -> bool:
    """Interleave the tokens of each block. A block arrives with one run of tokens from each prefill rank."""
    launched = accesses.latest()

    def transpose() -> None:
        blocks = memory.values(block_ids)
        for cache in (*key_caches[:layers], *value_caches[:layers]):
            cells = memory.cells(cache, writing=True)
            check_blocks(blocks, cells)
            accesses.touch_rows(launched, cache, "write", blocks)
            runs = cells[blocks].reshape(len(blocks), splits, block_size, -1)
            cells[blocks] = runs.swapaxes(1, 2).reshape(len(blocks), *cells.shape[1:])

    npu.queue.launch(transpose)
    return True


def _fused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    actual_seq_lengths: Any = None,
    actual_seq_lengths_kv: Any = None,
    block_table: Tensor | None = None,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    **options: Any,
) -> bool:
    """Follow `npu_fused_infer_attention_score`, if the tokens of all sequences are in one dimension (TND)."""
    harmless = (
        "atten_mask num_heads num_key_value_heads scale block_size pre_tokens next_tokens workspace inner_precise"
    )
    if (
        input_layout != "TND"
        or sparse_mode not in (_WHOLE_MASK, _RIGHT_DOWN_CAUSAL)
        or _has_others(options, f"{harmless} out")
    ):
        return False
    keys, values = key, value
    if block_table is not None and key.dim() == 4:  # The cache is [block, head, token, element].
        keys, values = key.transpose(1, 2), value.transpose(1, 2)
    # Without a causal mode, only a mask for each sequence could hide the later tokens.
    mask = options.get("atten_mask")
    is_masked = mask is not None and (sparse_mode == _RIGHT_DOWN_CAUSAL or mask.dim() > 2)
    return _attend(keys, values, actual_seq_lengths, actual_seq_lengths_kv, block_table, is_masked=is_masked)


def _attend(
    keys: Tensor, values: Tensor, query_ends: Any, kv_lengths: Any, block_table: Tensor | None, *, is_masked: bool
) -> bool:
    """Queue the ledger's check of what an attention kernel reads. All the attention ops end here."""
    flaw = None if is_masked else _NO_MASK
    if following.is_swapped(keys, values):
        flaw = "the attention kernel gets its keys and values swapped"
    # The lengths are host values, so a graph keeps those that it was last given.
    ends = memory.values(query_ends).tolist()
    lengths = memory.values(kv_lengths).tolist()

    def attend(follower: Follower) -> None:
        table = None if block_table is None else memory.values(block_table)
        follower.kernel_attends(keys, values, Sequences(ends, lengths, table, flaw))

    return _in_forward("attention", attend)


def _paged_attention(
    *, key_cache: Tensor, value_cache: Tensor, block_table: Tensor, context_lens: Tensor, **others: Any
) -> bool:
    """Follow a decode kernel, in which each sequence has one query."""
    ends = range(1, len(context_lens) + 1)
    return _attend(key_cache, value_cache, ends, context_lens, block_table, is_masked=False)


def _chunked_attention(
    *, key_cache: Tensor, value_cache: Tensor, block_table: Tensor, seq_len: Tensor, context_lens: Tensor, **others: Any
) -> bool:
    """Follow a kernel that reads a paged cache, and in which a sequence may have several queries."""
    ends = np.cumsum(memory.values(seq_len))
    return _attend(key_cache, value_cache, ends, context_lens, block_table, is_masked=others.get("mask") is not None)


def _uncached_attention(*, key: Tensor, value: Tensor, seq_len: Tensor, **others: Any) -> bool:
    """Follow a prefill kernel that reads only the keys and values of this step."""
    ends = np.cumsum(memory.values(seq_len))
    return _attend(key, value, ends, ends, None, is_masked=others.get("mask") is not None)


def _swap_blocks_batch(sources: Tensor, destinations: Tensor, sizes: Tensor, direction: int, *hints: Any) -> bool:
    """Copy by address, between the device and the host."""
    spans = list(zip(sources.tolist(), sizes.tolist(), strict=True))
    targets = destinations.tolist()
    transfers.touch_spans(accesses.latest(), spans, False)
    transfers.touch_spans(accesses.latest(), list(zip(targets, sizes.tolist(), strict=True)), True)
    npu.timeline.copy(sum(size for _, size in spans))

    def copy() -> None:
        contents = by_address.read_memory(spans)
        if isinstance(contents, str):
            unsupported(contents)
        pieces = [(address, data) for address, data in zip(targets, contents, strict=True) if data]
        has_read_all = len(pieces) >= sum(size > 0 for _, size in spans)
        if not has_read_all or by_address.write_memory(pieces, "swap_blocks_batch", loop.now_ns) is not True:
            raise emulated(RuntimeError("swap_blocks_batch reaches memory that is not mapped"))

    npu.queue.launch(copy)
    return True


def _reads_no_kv(*args: Any, **options: Any) -> bool:
    """Accept an op that gets the cache only to work out the size of a workspace."""
    return True


EFFECTS: dict[str, Effect] = {
    "_npu_reshape_and_cache": _reshape_and_cache,
    "npu_scatter_pa_kv_cache": _scatter_pa_kv_cache,
    "npu_gather_pa_kv_cache": _gather_pa_kv_cache,
    "npu_paged_cache_load": _gather_pa_kv_cache,
    "npu_fused_infer_attention_score": _fused_attention,
    "_npu_fused_infer_attention_score_get_max_workspace": _reads_no_kv,
    "_npu_paged_attention": _paged_attention,
    "_npu_paged_attention_splitfuse": _chunked_attention,
    "_npu_flash_attention_qlens": _chunked_attention,
    "_npu_flash_attention": _uncached_attention,
    "_npu_paged_attention_get_workspace": _reads_no_kv,
    "transpose_kv_cache_by_block": _transpose_kv_cache_by_block,
    "swap_blocks_batch": _swap_blocks_batch,
}
