"""The oracle's hash transformer, on the device. Both runners compute it.

It sees only what real kernels see: token ids, positions, slots, block tables and lengths. So a mistake in the
scheduler, in the runner's input preparation or in a connector changes the tokens that the client receives.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ascendsim import mocks, oracle
from ascendsim.events import to_ns
from ascendsim.guest import kernel
from ascendsim.guest.gaps import gap
from ascendsim.guest.npu import groups, memory, streams
from ascendsim.guest.user_parts import part
from ascendsim.interfaces import Work

Cells = NDArray[np.uint8]
_ENTRY_CELLS = 4


@dataclass
class Sequences:
    """The batch, as an attention kernel is told of it."""

    query_ends: Sequence[int]  # cumulative
    kv_lengths: Sequence[int]
    block_table: Any  # None: there is no cache to read, only this step's keys


@dataclass(frozen=True)
class Weights:
    """Counts of one worker's parameters."""

    dense: int
    experts: int
    routed_share: float  # of the experts, that one token visits
    bytes_each: float

    def work(self, tokens: int, kv_bytes: int) -> Work:
        touched = self.experts * (1 - (1 - self.routed_share) ** tokens)
        flops = 2.0 * tokens * (self.dense + self.experts * self.routed_share)
        return Work(flops, (self.dense + touched) * self.bytes_each + kv_bytes)


class HashedModel:
    """One worker's share: its heads, in the layers of its pipeline stage."""

    def __init__(self, ranks: groups.Group, stages: groups.Group, layers: int, weights: Weights) -> None:
        kv_heads = kernel.spec.run.shape.kv_heads
        count = max(1, kv_heads // ranks.count)  # with more ranks than KV heads, several hold the same one
        self.heads = np.arange(count) + ranks.index * kv_heads // ranks.count
        self._ranks, self.stages, self.layers, self._weights = ranks, stages, layers, weights
        self.hidden: oracle.Hashes | None = None  # set during a forward pass
        self._layers = self._kv_bytes = 0

    def begin(self, tokens: Any, positions: Any) -> None:
        self._layers = self._kv_bytes = 0
        if self.stages.index:
            self.hidden, ready_ns = self.stages.take(self.stages.index - 1, "hidden")
            streams.busy_until_ns = max(streams.busy_until_ns, ready_ns)
        else:
            self.hidden = oracle.embed(tokens, positions if kernel.spec.run.shape.positional else [0], self.heads)

    def write(self, key_cache: torch.Tensor, value_cache: torch.Tensor, slots: NDArray[Any]) -> None:
        assert self.hidden is not None
        rows = np.flatnonzero(slots >= 0)
        for cache, entries in zip((key_cache, value_cache), oracle.keys_and_values(self.hidden[rows]), strict=True):
            cells = self._heads_of(cache)
            blocks, offsets = np.divmod(slots[rows], cells.shape[1])
            check_blocks(blocks, cells)
            cells[blocks, offsets] = encode(entries, cells.shape[-1])

    def attend(self, key_cache: torch.Tensor, value_cache: torch.Tensor, batch: Sequences) -> None:
        assert self.hidden is not None
        caches = [] if batch.block_table is None else [self._heads_of(cache) for cache in (key_cache, value_cache)]
        start = 0
        for row, (end, length) in enumerate(zip(batch.query_ends, batch.kv_lengths, strict=False)):
            if not caches:
                keys, values = oracle.keys_and_values(self.hidden[start:end])
            else:
                blocks = batch.block_table[row][: -(-length // caches[0].shape[1])]
                check_blocks(blocks, caches[0])
                keys, values = (decode(cells[blocks].reshape(-1, *cells.shape[2:])[:length]) for cells in caches)
                self._kv_bytes += 2 * length * caches[0][0, 0].size * memory.granule_bytes()
            if 0 < end - start <= len(keys):  # other rows are a graph's padding
                self.hidden[start:end] = oracle.attend(keys, values, end - start)
            start = end
        self._layers += 1

    def end(self) -> oracle.Hashes | None:
        """One hash for each token: this rank's heads, summed. None if a later stage goes on with them.

        Also puts the pass on the device's clock.
        """
        assert self.hidden is not None
        hidden, self.hidden = self.hidden, None
        if self._layers != self.layers:
            gap(f"a forward pass with {self._layers} attention kernels for {self.layers} layers")
        self._occupy(len(hidden), self._kv_bytes)
        if self.stages.index == self.stages.count - 1:
            return hidden.sum(axis=1, dtype=np.uint64)
        self.stages.post((hidden, streams.busy_until_ns), [self.stages.index + 1], "hidden")
        return None

    def idle_pass(self) -> None:
        self._occupy(1, 0)

    def _occupy(self, tokens: int, kv_bytes: int) -> None:
        work = self._weights.work(tokens, kv_bytes)
        streams.occupy(to_ns(part("device", mocks.Roofline, "seconds")(work, kernel.spec.run.device)))

    def sample(self, summed: oracle.Hashes) -> list[int]:
        """Waits for the other ranks, so that every rank's KV counts."""
        total = np.zeros_like(summed)
        counted: dict[int, oracle.Hashes] = {}
        for first_head, share in self._ranks.exchange((int(self.heads[0]), summed)):
            total += share - counted[first_head] if first_head in counted else counted.setdefault(first_head, share)
        return oracle.next_tokens(total, kernel.spec.run.shape.vocab_size)

    def _heads_of(self, cache: torch.Tensor) -> Cells:
        """[block, token, head, cell], from a cache with or without a dimension for the heads."""
        if not memory.is_phantom(cache):
            gap("a KV cache of under 64 KiB")
        cells = memory.cells(cache, writing=True)
        if cells.ndim == 3:
            cells = cells.reshape(*cells.shape[:2], len(self.heads), -1)
        if cells.ndim != 4 or cells.shape[2] != len(self.heads) or cells.shape[3] < _ENTRY_CELLS:
            gap(f"a KV cache of shape {tuple(cache.shape)} and type {cache.dtype}")
        return cells


def check_blocks(blocks: NDArray[Any], cache: Cells) -> None:
    if len(blocks) and not 0 <= np.min(blocks) <= np.max(blocks) < len(cache):
        raise RuntimeError(f"a kernel reaches outside the KV cache: block {np.max(blocks)} of {len(cache)}")


def encode(entries: oracle.Entries, count: int) -> Cells:
    """An entry is repeated over its head's cells, so that damage to any part of the head shows."""
    return entries[..., None].view(np.uint8)[..., np.arange(count) % _ENTRY_CELLS]


def decode(cells: Cells) -> oracle.Entries:
    entries = np.ascontiguousarray(cells[..., :_ENTRY_CELLS]).view(np.uint32)[..., 0]
    intact = cells[..., _ENTRY_CELLS:] == cells[..., :-_ENTRY_CELLS]
    return entries if intact.all() else entries + ~intact.all(axis=-1)


model: HashedModel | None = None  # of this process's worker
