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
from ascendsim.guest.npu import collectives, memory, streams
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


class HashedModel:
    def __init__(self, tp_group: Any, weights: Sequence[torch.Tensor]) -> None:
        shape, ranks = kernel.spec.run.shape, tp_group.world_size
        count = max(1, shape.kv_heads // ranks)  # with more ranks than KV heads, several hold the same one
        self.heads = np.arange(count) + tp_group.rank_in_group * shape.kv_heads // ranks
        self._group = tp_group.cpu_group
        self._parameters = sum(weight.numel() for weight in weights)
        self._weight_bytes = sum(weight.numel() * weight.element_size() for weight in weights)
        self.hidden: oracle.Hashes | None = None  # set during a forward pass
        self._layers = self._kv_bytes = 0

    def begin(self, tokens: Any, positions: Any) -> None:
        self.hidden, self._layers, self._kv_bytes = oracle.embed(tokens, positions, self.heads), 0, 0

    def write(self, key_cache: torch.Tensor, value_cache: torch.Tensor, slots: NDArray[Any]) -> None:
        assert self.hidden is not None
        rows = np.flatnonzero(slots >= 0)
        for cache, entries in zip((key_cache, value_cache), oracle.keys_and_values(self.hidden[rows]), strict=True):
            cells = self._heads_of(cache)
            blocks, offsets = np.divmod(slots[rows], cells.shape[1])
            check_blocks(blocks, cells)
            cells[blocks, offsets] = _encode(entries, cells.shape[-1])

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
                keys, values = (_decode(cells[blocks].reshape(-1, *cells.shape[2:])[:length]) for cells in caches)
                self._kv_bytes += 2 * length * caches[0][0, 0].size * memory.granule_bytes()
            if 0 < end - start <= len(keys):  # other rows are a graph's padding
                self.hidden[start:end] = oracle.attend(keys, values, end - start)
            start = end
        self._layers += 1

    def end(self) -> oracle.Hashes:
        """One hash for each token: this rank's heads, summed. Also puts the pass on the device's clock."""
        assert self.hidden is not None
        hidden, self.hidden, run = self.hidden, None, kernel.spec.run
        if self._layers != run.shape.layers:
            gap(f"a forward pass with {self._layers} attention kernels for {run.shape.layers} layers")
        work = Work(2.0 * self._parameters * len(hidden), self._weight_bytes + self._kv_bytes)
        streams.occupy(to_ns(part("device", mocks.Roofline, "seconds")(work, run.device)))
        return hidden.sum(axis=1, dtype=np.uint64)

    def sample(self, summed: oracle.Hashes) -> list[int]:
        """Waits for the other ranks, so that every rank's KV counts."""
        total = np.zeros_like(summed)
        counted: dict[int, oracle.Hashes] = {}
        for first_head, share in collectives.exchange((int(self.heads[0]), summed), self._group):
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


def _encode(entries: oracle.Entries, count: int) -> Cells:
    """An entry is repeated over its head's cells, so that damage to any part of the head shows."""
    return entries[..., None].view(np.uint8)[..., np.arange(count) % _ENTRY_CELLS]


def _decode(cells: Cells) -> oracle.Entries:
    entries = np.ascontiguousarray(cells[..., :_ENTRY_CELLS]).view(np.uint32)[..., 0]
    intact = cells[..., _ENTRY_CELLS:] == cells[..., :-_ENTRY_CELLS]
    return entries if intact.all() else entries + ~intact.all(axis=-1)


model: HashedModel | None = None  # of this process's worker
