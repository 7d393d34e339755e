"""This module reads the batch as a kernel sees it, from the names of the op's parameters.

It serves every kind of attention whose kernels we do not follow: latent, sparse, compressed and recurrent.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ascendsim.guest.model.rows import Indices
from ascendsim.guest.npu import memory

_QUERY_ENDS = (
    "actual_seq_lengths_query", "actual_seq_qlen", "actual_seq_lengths", "cu_seqlens_q", "cu_seqlens",
    "query_start_loc", "query_start_loc_opt",
)  # fmt: skip
_LENGTHS = ("actual_seq_kvlen", "actual_seq_lengths_kv", "actual_seq_lengths_key", "seqused_kv", "context_lens")
_TABLES = ("block_table", "ori_block_table", "cmp_block_table", "state_block_table")
_STATES = ("conv_state_indices", "cache_indices", "cache_indices_opt", "ssm_state_indices")
_SLOTS = ("cache_index", "index", "slot_mapping", "slotmapping", "indices")
_OTHERS = ("start_pos", "seqused_k", "cmp_residual_k")
_READ = frozenset((*_QUERY_ENDS, *_LENGTHS, *_TABLES, *_STATES, *_SLOTS, *_OTHERS))


@dataclass
class Sequence:
    """A sequence is one request of a kernel's batch. A field is None if the kernel is not told it."""

    queries: int | None
    length: int | None
    done: int | None
    tables: list[Indices]
    state: int | None

    @property
    def is_padding(self) -> bool:
        return self.queries == 0 or self.length == 0 or (self.state is not None and self.state <= 0)


def _listed(values: Indices | None, count: int) -> list[Any]:
    """Return the values as a list. If the kernel is not told them, return None for each of `count` sequences."""
    return [None] * count if values is None else values.tolist()


class KernelCall:
    """This is one call of a kernel that gets a KV cache. It finds the slots and the sequences in the arguments."""

    def __init__(self, op: str, arguments: Mapping[Any, Any]) -> None:
        """Keep the call's arguments. Those of the host are copied, because a graph keeps what it was given."""
        self.op = op
        self._ratio = arguments.get("cmp_ratio")
        tensors = [each for each in arguments.values() if isinstance(each, torch.Tensor)]
        self.caches = list(filter(memory.is_cache, tensors))
        self.tokens = len(tensors[0]) if tensors[0].dim() else 0  # The first tensor is the query.
        self._given: dict[str, Any] = {}
        for name in _READ.intersection(arguments):
            value = arguments[name]
            if isinstance(value, torch.Tensor) and not value.is_cpu:
                self._given[name] = value
            elif isinstance(value, torch.Tensor | list | tuple):
                self._given[name] = np.array(memory.values(value))

    def _first(self, *names: str) -> Indices | None:
        """Return the values of the first of these arguments that the call has, or None if it is empty.

        A tensor with made-up values is skipped, because the op that should have computed them did not run.
        """
        for name in names:
            if name not in self._given:
                continue
            value = self._given[name]
            if isinstance(value, torch.Tensor) and memory.is_made_up(value):
                continue
            values = memory.values(value)
            return values if values.size else None
        return None

    def slots(self) -> Indices | None:
        """Return the slots that the kernel writes. It may get a block and an offset for each."""
        slots = self._first(*_SLOTS)
        if slots is None or slots.ndim == 1:
            return slots
        if slots.shape[1:] == (2,) and self.caches[0].dim() > 2:
            blocks, offsets = slots[:, 0], slots[:, 1]
            return blocks.astype(np.int64) * self.caches[0].shape[1] + offsets
        return slots[:, 0] if slots.shape[1:] == (1,) else None

    def sequences(self) -> list[Sequence]:
        """Return the kernel's sequences, or none if nothing tells whose they are."""
        tables = [table for table in map(self._first, _TABLES) if table is not None and table.ndim == 2]
        queries = self._queries()
        states = self._states(queries)
        if not tables and states is None:
            return []
        lengths = self._lengths()
        done = self._first("start_pos")
        count = min(len(each) for each in (queries, lengths, done, states, *tables) if each is not None)
        query_list = _listed(queries, count)
        length_list = _listed(lengths, count)
        done_list = _listed(done, count)
        state_list = _listed(states, count)
        return [
            Sequence(
                queries=query_list[at],
                length=length_list[at],
                done=done_list[at],
                tables=[table[at] for table in tables],
                state=state_list[at],
            )
            for at in range(count)
        ]

    def _queries(self) -> Indices | None:
        """Return each sequence's number of queries. Most ops are given these as cumulative sums."""
        given = self._first(*_QUERY_ENDS)
        if given is None or given.ndim != 1:
            return None
        has_start = any(name.startswith(("cu_", "query_start")) for name in self._given)
        if "ssm_state_indices" in self._given and not has_start:  # These are counts, after the first token's place.
            return given if given[0] else given[1:]
        return np.diff(given) if has_start or not given[0] else np.diff(given, prepend=0)

    def _lengths(self) -> Indices | None:
        """Return each sequence's length in tokens. With a compressed cache, an op gets whole runs and a rest."""
        whole = self._first("seqused_k")
        rest = self._first("cmp_residual_k")
        if whole is not None and rest is not None and whole.shape == rest.shape and self._ratio:
            return whole * int(self._ratio) + rest
        return self._first(*_LENGTHS)

    def _states(self, queries: Indices | None) -> Indices | None:
        """Return each sequence's first state. With drafts, it has one for each token."""
        states = self._first(*_STATES)
        if states is None or queries is None or not len(queries):
            return None
        if states.ndim != 1:
            return states[:, 0]
        if len(states) % len(queries):  # The sequences have different numbers of states.
            starts = np.cumsum(queries) - queries
            return states[starts[starts < len(states)]]
        return states.reshape(len(queries), -1)[:, 0]
