"""This module has the torch_npu and vllm-ascend kernels that touch the KV cache.

Parameter names are those of their schemas.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.model import hashed_model
from ascendsim.guest.model.hashed_model import HashedModel, Sequences, check_blocks
from ascendsim.guest.npu import by_address, memory
from ascendsim.guest.npu.device import npu

_CAUSAL_MODES = (0, 3)  # 0 is no mask at all, which is causal for a single query


def _in_forward(op: str, action: Callable[[HashedModel], None]) -> None:
    npu.timeline.launch_attention(op)

    def launch() -> None:
        if (model := hashed_model.running()) and model.hidden is not None:
            action(model)

    npu.queue.launch(launch)


def _refuse(kernel: str, options: dict[str, Any]) -> None:
    if used := [name for name, value in options.items() if value is not None]:
        unsupported(f"{kernel} with {', '.join(used)}")


def _reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    if not (memory.holds_kv(key) or memory.holds_kv(value)):
        _in_forward("cache write", lambda model: model.write(key_cache, value_cache, memory.values(slot_indices)))
        return

    def put_back() -> None:  # a connector has re-laid the KV out
        slots = memory.values(slot_indices)
        rows = np.flatnonzero(slots >= 0)
        for source, cache in ((key, key_cache), (value, value_cache)):
            cells = memory.cells(cache, writing=True)
            blocks, offsets = np.divmod(slots[rows], cells.shape[1])
            check_blocks(blocks, cells)
            cells[blocks, offsets] = memory.cells(source)[rows].reshape(len(rows), *cells.shape[2:])

    npu.queue.launch(put_back)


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
) -> None:
    _refuse("npu_scatter_pa_kv_cache", options | {f"cache_mode {cache_mode}": cache_mode != "Norm" or None})
    if scatter_mode == "NHSD":
        key_cache, value_cache = key_cache.transpose(1, 2), value_cache.transpose(1, 2)
    elif scatter_mode != "None":
        unsupported(f"npu_scatter_pa_kv_cache with scatter_mode {scatter_mode}")
    _reshape_and_cache(key, value, key_cache, value_cache, slot_mapping)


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
) -> None:
    starts = seq_offset if seq_offset is not None else seq_starts
    outputs = [memory.cells(out, writing=True) for out in (key, value)]

    def gather() -> None:
        table, done = memory.values(block_tables), 0
        for row, length in enumerate(memory.values(seq_lens)):
            positions = np.arange(length) + (0 if starts is None else memory.values(starts)[row])
            for cache, out in zip((key_cache, value_cache), outputs, strict=True):
                cells = memory.cells(cache, writing=True)
                blocks = table[row][positions // cells.shape[1]]
                check_blocks(blocks, cells)
                out[done : done + length] = cells[blocks, positions % cells.shape[1]].reshape(length, *out.shape[1:])
            done += length

    npu.queue.launch(gather)


def _transpose_kv_cache_by_block(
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

    def transpose() -> None:
        blocks = memory.values(block_ids)
        for cache in (*key_caches[:layers], *value_caches[:layers]):
            cells = memory.cells(cache, writing=True)
            check_blocks(blocks, cells)
            runs = cells[blocks].reshape(len(blocks), splits, block_size, -1)
            cells[blocks] = runs.swapaxes(1, 2).reshape(len(blocks), *cells.shape[1:])

    npu.queue.launch(transpose)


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
    out: Sequence[Tensor] | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    if input_layout != "TND" or sparse_mode not in _CAUSAL_MODES:
        unsupported(f"npu_fused_infer_attention_score with layout {input_layout} and sparse mode {sparse_mode}")
    harmless = (
        "atten_mask num_heads num_key_value_heads scale block_size pre_tokens next_tokens workspace inner_precise"
    )
    _refuse("npu_fused_infer_attention_score", {name: options[name] for name in options.keys() - harmless.split()})
    # The lengths are host values, so a graph keeps those that it was last given.
    ends, lengths = (memory.values(each).tolist() for each in (actual_seq_lengths, actual_seq_lengths_kv))

    paged = block_table is not None and key.dim() == 4  # then it is [block, head, token, element]
    keys, values = (key.transpose(1, 2), value.transpose(1, 2)) if paged else (key, value)

    def attend(model: HashedModel) -> None:
        model.attend(
            keys, values, Sequences(ends, lengths, None if block_table is None else memory.values(block_table))
        )

    _in_forward("attention", attend)
    return tuple(out) if out else (memory.empty(query.shape, query.dtype), memory.empty((0,), query.dtype))


def _paged_attention(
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
    lengths = memory.values(context_lens).tolist()
    ends = range(1, len(lengths) + 1)
    _in_forward(
        "attention",
        lambda model: model.attend(key_cache, value_cache, Sequences(ends, lengths, memory.values(block_table))),
    )


def _chunked_attention(
    *, key_cache: Tensor, value_cache: Tensor, block_table: Tensor, seq_len: Tensor, context_lens: Tensor, **others: Any
) -> None:
    ends, lengths = np.cumsum(memory.values(seq_len)).tolist(), memory.values(context_lens).tolist()
    _in_forward(
        "attention",
        lambda model: model.attend(key_cache, value_cache, Sequences(ends, lengths, memory.values(block_table))),
    )


def _uncached_attention(*, key: Tensor, value: Tensor, seq_len: Tensor, **others: Any) -> None:
    ends = np.cumsum(memory.values(seq_len)).tolist()
    _in_forward("attention", lambda model: model.attend(key, value, Sequences(ends, ends, None)))


def _swap_blocks_batch(sources: Tensor, destinations: Tensor, sizes: Tensor, direction: int, *hints: Any) -> None:
    """Copy by address, between the device and the host."""
    spans = list(zip(sources.tolist(), sizes.tolist(), strict=True))
    targets = destinations.tolist()

    def copy() -> None:
        contents = by_address.read_memory(spans)
        if isinstance(contents, str):
            unsupported(contents)
        pieces = [(address, data) for address, data in zip(targets, contents, strict=True) if data]
        if len(pieces) < sum(size > 0 for _, size in spans) or by_address.write_memory(pieces) is not True:
            raise emulated(RuntimeError("swap_blocks_batch reaches memory that is not mapped"))

    npu.queue.launch(copy)


def _workspace(query: Tensor, *args: Any, **options: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=query.device)


_fused_attention.out = _fused_attention  # type: ignore[attr-defined]

TORCH_NPU: dict[str, Callable[..., Any]] = {
    "_npu_reshape_and_cache": _reshape_and_cache,
    "npu_scatter_pa_kv_cache": _scatter_pa_kv_cache,
    "npu_gather_pa_kv_cache": _gather_pa_kv_cache,
    "npu_fused_infer_attention_score": _fused_attention,
    "_npu_fused_infer_attention_score_get_max_workspace": _workspace,
    "_npu_paged_attention": _paged_attention,
    "_npu_paged_attention_splitfuse": _chunked_attention,
    "_npu_flash_attention_qlens": _chunked_attention,
    "_npu_flash_attention": _uncached_attention,
    "_npu_paged_attention_get_workspace": _workspace,
}
ATB: dict[str, Callable[..., Any]] = {"npu_paged_cache_load": _gather_pa_kv_cache}
C_ASCEND: dict[str, Callable[..., Any]] = {
    "transpose_kv_cache_by_block": _transpose_kv_cache_by_block,
    "npu_scatter_pa_kv_cache": _scatter_pa_kv_cache,
    "swap_blocks_batch": _swap_blocks_batch,
}
