"""This module reads the batch that a model runner has prepared, from model runner V1 or V2."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import has, patch, probe


@dataclass
class GroupTables:
    """These are the block table and the slot mapping of one KV cache group, for a whole batch."""

    block_table: torch.Tensor  # It has a row for each request of the batch.
    parts: int  # This is the number of entries in the table for each of the scheduler's blocks.
    slot_mapping: torch.Tensor | None


@dataclass
class Batch:
    """A batch holds the inputs that a model runner has prepared for one step, in the same form for V1 and V2."""

    names: Sequence[str]
    query_start_loc: torch.Tensor
    seq_lens: torch.Tensor
    groups: Sequence[GroupTables]
    accepted: tuple[torch.Tensor, Sequence[int]] | None  # These are the counts, and each request's place among them.
    drafts: Sequence[int]
    # With prefill context parallelism, the other fields describe the whole batch, and a rank computes only `local`.
    input_ids: torch.Tensor | None = None
    local: Any = None


def _on_device(buffer: Any) -> Any:
    """Return the device's tensor of a CpuGpuBuffer. A plain tensor is returned as it is."""
    return probe(buffer, "gpu", buffer)


class BatchReader:
    """This class reads each step's `Batch` from a model runner. On V2, it patches the runner to see the batch."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._prepared: tuple[Any, ...] = ()
        if has(runner, "prepare_attn"):
            patch(runner, "prepare_attn", self._prepare_attn)
        elif has(runner, "req_states"):  # The first V2 prepares its tables together with its inputs.
            patch(runner, "prepare_inputs", self._prepare_inputs)
        elif probe(runner.vllm_config.parallel_config, "prefill_context_parallel_size", 1) > 1:
            unsupported("prefill context parallelism on model runner V1")

    def _prepare_attn(self, prepare: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
        made = prepare(batch, *args, **kwargs)
        self._prepared = batch, *made
        return made

    def _prepare_inputs(self, prepare: Any, *args: Any, **kwargs: Any) -> Any:
        batch = prepare(*args, **kwargs)
        tables = self._runner.block_tables
        self._prepared = batch, tables.input_block_tables, tables.slot_mappings
        return batch

    def read(self, scheduled: Any) -> Batch:
        return self._read_v2(*self._prepared) if self._prepared else self._read_v1(scheduled)

    def _read_v2(self, batch: Any, tables: Any, slots: Any) -> Batch:
        runner = self._runner
        local = None
        if manager := probe(runner, "pcp_manager"):
            local = batch
            batch = manager._global_batch
            slots = manager._global_batch_slot_mappings
            tables = [table.gpu[batch.idx_mapping] for table in runner.block_tables.block_tables]
        parts = probe(runner.block_tables, "blocks_per_kv_block", [1] * len(tables))
        state = probe(runner, "model_state")  # The 310P's keeps these counts on the host.
        accepted = probe(state, "_num_accepted_tokens_cpu", probe(state, "num_accepted_tokens_gpu"))
        drafts = probe(batch, "num_draft_tokens_per_req")
        return Batch(
            names=batch.req_ids,
            query_start_loc=batch.query_start_loc,
            seq_lens=batch.seq_lens,
            groups=[GroupTables(*each) for each in zip(tables, parts, slots, strict=False)],
            accepted=None if accepted is None else (accepted, batch.idx_mapping_np),
            drafts=[0] * len(batch.req_ids) if drafts is None else drafts,
            input_ids=batch.input_ids,
            local=local,
        )

    def _read_v1(self, scheduled: Any) -> Batch:
        runner = self._runner
        names = list(runner.input_batch.req_ids)
        groups = [
            GroupTables(
                block_table=_on_device(table.block_table),
                parts=probe(table, "blocks_per_phys_block", 1),
                slot_mapping=probe(table.slot_mapping, "gpu"),
            )
            for table in runner.input_batch.block_table.block_tables
        ]
        counts = runner.vllm_config.speculative_config and probe(runner, "num_accepted_tokens")
        return Batch(
            names=names,
            query_start_loc=_on_device(runner.query_start_loc),
            seq_lens=_on_device(runner.seq_lens),
            groups=groups,
            accepted=(_on_device(counts), range(len(names))) if counts else None,
            drafts=[len(scheduled.scheduled_spec_decode_tokens.get(name, ())) for name in names],
        )


def checkpoints(layers: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor] | None:
    """Return the rows whose prefill also keeps an earlier recurrent state, and after how many tokens it does."""
    from vllm import forward_context

    metadata = probe(forward_context._forward_context, "attn_metadata")
    if not isinstance(metadata, dict):
        return None
    for layer in layers:
        own = metadata.get(layer)
        found = probe(own, "checkpoint")
        if found is not None:
            return found.request_rows, found.checkpoint_offsets
    return None


def drafter_of(runner: Any) -> Any:
    """Return the runner's drafter, or None. Model runner V2 calls it a speculator."""
    return probe(runner, "speculator") or probe(runner, "drafter")
