"""This module computes the oracle's hash transformer on the device. Both runners compute it.

It sees only what real kernels see: token ids, positions, slots, block tables and lengths. So a mistake in the
scheduler, in the runner's input preparation or in a connector changes the tokens that the client receives.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ascendsim import mocks, oracle
from ascendsim.events import to_ns
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.user_mocks import mock_method
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.shims.distributed import groups
from ascendsim.interfaces import Work

Cells = NDArray[np.uint8]
_ENTRY_CELLS = 4
_KERNELS_PER_LAYER = 12


@dataclass
class Sequences:
    """This class describes the batch as an attention kernel sees it."""

    query_ends: Sequence[int]  # cumulative
    kv_lengths: Sequence[int]
    block_table: Any  # None: there is no cache to read, only this step's keys
    hashed: Sequence[int] | None = None  # the rows to compute, if not all
    late: Mapping[int, int] = field(default_factory=dict)  # for a row: its queries of earlier steps, which take no time


@dataclass(frozen=True)
class Weights:
    """This class counts the parameters of one worker."""

    dense: int  # that every token goes through
    head: int  # that only a sequence's last token does
    experts: int
    routed_share: float  # of the experts, that one token visits
    bytes_each: float

    def flops(self, tokens: int, sequences: int) -> float:
        return 2.0 * (tokens * (self.dense + self.experts * self.routed_share) + sequences * self.head)

    def bytes_read(self, tokens: int) -> float:
        return (self.dense + self.head + self.experts * (1 - (1 - self.routed_share) ** tokens)) * self.bytes_each


class HashedModel:
    """This is one worker's share of the model: its heads, in the layers of its pipeline stage."""

    def __init__(self, ranks: groups.Group, stages: groups.Group, layers: int, weights: Weights) -> None:
        kv_heads = run_spec().shape.kv_heads
        count = max(1, kv_heads // ranks.count)  # with more ranks than KV heads, several hold the same one
        self.heads = np.arange(count) + ranks.index * kv_heads // ranks.count
        self._ranks, self.stages, self.layers, self._weights = ranks, stages, layers, weights
        self.hidden: oracle.Hashes | None = None  # set during a forward pass
        self._layers = self._late = 0
        self._views: dict[object, Cells] = {}  # a phantom's address is never used again
        self._attention = (1, 0.0, 0.0)  # sequences, and one layer's flops and bytes
        self.on_begin: Callable[[Any, Any], None] = lambda tokens, positions: None

    def begin(self, tokens: Any, positions: Any) -> None:
        global _running
        _running, self._layers = self, 0
        if self.stages.index:
            npu.timeline.settle()
            self.hidden, ready_ns = self.stages.take(self.stages.index - 1, "hidden")
            npu.timeline.wait_for_others(ready_ns)
        else:
            self.hidden = oracle.embed(tokens, positions if run_spec().shape.positional else [0], self.heads)
        self.on_begin(tokens, positions)
        npu.timeline.enter("forward")
        npu.timeline.begin_pass()

    def write(self, key_cache: torch.Tensor, value_cache: torch.Tensor, slots: NDArray[Any]) -> None:
        assert self.hidden is not None
        rows = np.flatnonzero(slots >= 0)
        if not len(rows):
            return
        caches = self._heads_of(key_cache), self._heads_of(value_cache)
        blocks, offsets = np.divmod(slots[rows], caches[0].shape[1])
        check_blocks(blocks, caches[0])
        written, halves = set(blocks.tolist()), oracle.keys_and_values(self.hidden[rows])
        for cache, cells, entries in zip((key_cache, value_cache), caches, halves, strict=True):
            cells[blocks, offsets] = encode(entries, cells.shape[-1])
            memory.mark_rows(cache, cells, written)

    def attend(self, key_cache: torch.Tensor, value_cache: torch.Tensor, batch: Sequences) -> None:
        assert self.hidden is not None
        if not self._layers:
            self._measure(key_cache, value_cache, batch)
        self._layers += 1
        if batch.hashed == []:
            return
        rows = range(min(len(batch.query_ends), len(batch.kv_lengths))) if batch.hashed is None else batch.hashed
        caches = (
            [self._heads_of(cache) for cache in (key_cache, value_cache)]
            if rows and batch.block_table is not None
            else []
        )
        for row in rows:
            start, end, length = batch.query_ends[row - 1] if row else 0, batch.query_ends[row], batch.kv_lengths[row]
            if not caches:
                keys, values = oracle.keys_and_values(self.hidden[start:end])
            else:
                blocks = batch.block_table[row][: -(-length // caches[0].shape[1])]
                check_blocks(blocks, caches[0])
                read = [cells[blocks].reshape(-1, *cells.shape[2:])[:length] for cells in caches]
                if end - start == 1 <= length and all(cells.shape[-1] == 2 * _ENTRY_CELLS for cells in read):
                    words = (np.ascontiguousarray(cells).view(np.uint64)[..., 0] for cells in read)
                    self.hidden[start] = oracle.attend_doubled(*words)  # the usual decode step, and much quicker
                    continue
                keys, values = map(decode, read)
            if 0 < end - start <= len(keys):  # other rows are a graph's padding
                self.hidden[start:end] = oracle.attend(keys, values, end - start)

    def skip_other_layers(self) -> None:
        """Count the remaining layers as done. That is right only if no row is hashed."""
        self._layers = self.layers

    def _measure(self, key_cache: torch.Tensor, value_cache: torch.Tensor, batch: Sequences) -> None:
        shape, count = run_spec().shape, min(len(batch.query_ends), len(batch.kv_lengths))
        ends, paged = batch.query_ends[:count], batch.block_table is not None
        queries = list(map(operator.sub, ends, (0, *ends)))
        for row, late in batch.late.items():
            queries[row] -= late
        self._late = sum(batch.late.values())
        lengths = batch.kv_lengths[:count] if paged else queries
        token_bytes = sum(
            math.prod(cache.shape[1 + paged :]) * cache.element_size() for cache in (key_cache, value_cache)
        )
        # Attention is causal.
        pairs = sum(new * (seen - new / 2) for new, seen in zip(queries, lengths, strict=True) if 2 * seen > new)
        flops = 4 * pairs * shape.query_heads / self._ranks.count * shape.head_size
        self._attention = count, flops, float(sum(lengths)) * token_bytes

    def end(self) -> oracle.Hashes | None:
        """Return each token's hash, summed over this rank's heads.

        Return None if a later stage goes on with the hashes.

        Also puts the pass on the device's clock.
        """
        global _running
        assert self.hidden is not None
        hidden, self.hidden, _running = self.hidden, None, None
        if self._layers != self.layers:
            unsupported(f"a forward pass with {self._layers} attention kernels for {self.layers} layers")
        self._occupy(len(hidden) - self._late, *self._attention)
        if self.stages.index == self.stages.count - 1:
            return hidden.sum(axis=1, dtype=np.uint64)
        npu.timeline.settle()
        self.stages.post((hidden, npu.timeline.busy_until_ns), [self.stages.index + 1], "hidden")
        return None

    def idle_pass(self) -> None:
        self._occupy(1, 1, 0, 0)

    def _occupy(self, tokens: int, sequences: int, attention_flops: float, kv_bytes: float) -> None:
        run, layers = run_spec(), self.layers
        work = Work(
            flops=self._weights.flops(tokens, sequences),
            memory_bytes=self._weights.bytes_read(tokens),
            attention_flops=attention_flops * layers,
            kv_bytes=kv_bytes * layers,
            kernels=_KERNELS_PER_LAYER * layers,
            ranks=self._ranks.count,
            all_reduces=2 * layers,
            all_reduce_bytes=2 * tokens * run.shape.hidden_size,
        )
        npu.timeline.end_pass(to_ns(mock_method("device", mocks.Roofline, "seconds")(work, run.device)))
        npu.timeline.enter("sample")

    def sample(self, summed: oracle.Hashes) -> list[int]:
        """Return the next tokens. This waits for the other ranks, so that every rank's KV counts."""
        total = np.zeros_like(summed)
        counted: dict[int, oracle.Hashes] = {}
        for first_head, share in self._ranks.exchange((int(self.heads[0]), summed)):
            total += share - counted[first_head] if first_head in counted else counted.setdefault(first_head, share)
        return oracle.next_tokens(total, run_spec().shape.vocab_size)

    def _heads_of(self, cache: torch.Tensor) -> Cells:
        """Return the cache's cells as [block, token, head, cell]. The cache may lack a dimension for the heads."""
        key = cache.data_ptr(), cache.shape, cache.stride()
        if key not in self._views:
            self._views[key] = self._view(cache)
        return self._views[key]

    def _view(self, cache: torch.Tensor) -> Cells:
        if not memory.is_phantom(cache):
            unsupported("a KV cache of under 64 KiB")
        cells = memory.cells(cache, writing=True, by_row=True)
        if cells.ndim == 3:
            cells = cells.reshape(*cells.shape[:2], len(self.heads), -1)
        if cells.ndim != 4 or cells.shape[2] != len(self.heads) or cells.shape[3] < _ENTRY_CELLS:
            unsupported(f"a KV cache of shape {tuple(cache.shape)} and type {cache.dtype}")
        return cells


def check_blocks(blocks: NDArray[Any], cache: Cells) -> None:
    listed = blocks.ravel().tolist()
    if listed and not 0 <= min(listed) <= max(listed) < len(cache):
        raise emulated(RuntimeError(f"a kernel reaches outside the KV cache: block {max(listed)} of {len(cache)}"))


def encode(entries: oracle.Entries, count: int) -> Cells:
    """Repeat each entry over its head's cells, so that damage to any part of the head shows."""
    return entries[..., None].repeat(-(-count // _ENTRY_CELLS), axis=-1).view(np.uint8)[..., :count]


def decode(cells: Cells) -> oracle.Entries:
    words = np.ascontiguousarray(cells[..., : cells.shape[-1] // _ENTRY_CELLS * _ENTRY_CELLS]).view(np.uint32)
    entries = words[..., 0]
    if cells.shape[-1] == 2 * _ENTRY_CELLS:  # the usual head, and much quicker
        return entries + (words[..., 1] != entries)
    return entries + (cells[..., _ENTRY_CELLS:] != cells[..., :-_ENTRY_CELLS]).any(axis=-1)


_running: HashedModel | None = None


def running() -> HashedModel | None:
    """Return the model whose forward pass is under way, if there is one."""
    return _running
