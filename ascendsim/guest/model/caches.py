"""Each kind of cache has a class here, which says what a step writes into one tensor, and what it reads there.

A cache holds stamps in place of numbers (see `stamps.py`). Its *cells* are the simulated bytes of its tensor.
A `Row` is one request's part of a step.
"""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ascendsim.events import Memory
from ascendsim.guest.instrument.attribution import refuse_call
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.model import stamps
from ascendsim.guest.model.rows import Blocks, Indices, Row, WholeRead
from ascendsim.guest.model.stamps import Cells
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.races import accesses
from ascendsim.guest.npu.races.detector import shadow_of
from ascendsim.history import CacheTensor

NULL_BLOCK = 0  # vLLM puts this block in a table where a request has none.
_MANY_BLOCKS = 100  # For fewer, a list is quicker than an array.


class Mismatch(NamedTuple):
    """A mismatch is the first place with a wrong stamp that a request has read in one tensor."""

    cache: "Cache"
    block: int  # as the scheduler counts them
    slot: int
    positions: tuple[int, int]  # the first and the last token that the block has wrong
    head: int  # among this rank's
    cells: Cells  # This is a view of the place.


@dataclass(eq=False, kw_only=True)
class Cache:
    """A cache is one tensor of one layer's KV cache. Each subclass knows how a step writes and reads its kind."""

    layer: str
    index: int  # among the layer's tensors
    label: str  # This names the tensor in the same way in every instance.
    group: int
    tensor: torch.Tensor
    heads: range  # among the whole model's
    block_size: int  # This is the number of slots that one of the scheduler's blocks has in this tensor.

    def __post_init__(self) -> None:
        self.cells = memory.cells(self.tensor, writing=True, by_row=True)
        self.salts = self.salts_for(self.heads, self.tensor.dtype)
        store = memory.backing(self.tensor)
        if store and not shadow_of(store).memory.name:  # Several layers may share one allocation.
            shadow_of(store).memory = Memory(f"the KV cache of {self.layer}", "kv-cache")
            shadow_of(store).is_kv = True

    def salts_for(self, heads: range, dtype: torch.dtype) -> stamps.Words:
        """Return the salt that each of these heads would have in this tensor, if the tensor had this type."""
        return stamps.salts(f"{self.label}/{dtype}", heads)

    @functools.cached_property
    def geometry(self) -> Hashable:
        """Return a value that is equal for caches in which a step writes the same slots."""
        return type(self).__name__, self.group, self.block_size

    def advance(self, row: Row) -> Mismatch | None:
        """Write the stamps of the row's new tokens.

        A recurrent state is read first, because the new state replaces it. If it is wrong, the mismatch is returned and
        nothing is written.
        """
        raise NotImplementedError

    def read(self, row: Row) -> Mismatch | None:
        """Check the places that the layer reads for this row, and return the first wrong one."""
        return None

    @functools.cached_property
    def bytes_per_slot(self) -> float:
        return self.tensor[0].nbytes

    @property
    def rows_per_block(self) -> int:
        return 1

    @property
    def placed(self) -> CacheTensor:
        store, size = memory.backing(self.tensor), self.tensor.element_size()
        address, row_bytes = (
            (store.address if store else 0) + self.tensor.storage_offset() * size,
            self.tensor.stride(0) * size,
        )
        return CacheTensor(address, len(self.cells) * row_bytes, self.rows_per_block * row_bytes)

    def copy_block(self, source: int, destination: int) -> None:
        """Copy the stamps of one of the scheduler's blocks to another block."""
        raise NotImplementedError


class Sharding(NamedTuple):
    """With decode context parallelism, the ranks take turns to keep runs of tokens."""

    ranks: int = 1
    rank: int = 0
    run: int = 1


UNSHARDED = Sharding()


@dataclass(eq=False, kw_only=True)
class TokenCache(Cache):
    """This cache has a slot for each token, or for each whole run of tokens. Its tensor is [block, slot, head, width].

    It stands for keys, values, latents, an indexer's keys and their scales. A step reads every slot in its window,
    because a real top-k may pick any of them.
    """

    tokens_per_slot: int = 1
    slots_per_row: int = 1  # Slots of under a granule share a row of the tensor. The first one's stamp counts.
    window: int | None = None
    is_replayed: bool = False  # The window holds nothing from before a request's `replay_start`.
    chunk: int | None = None
    sharding: Sharding = UNSHARDED
    has_own_slots: bool = False  # The slot mapping of its group is not for this cache.
    is_draft: bool = False

    @functools.cached_property
    def geometry(self) -> Hashable:
        return type(self).__name__, self.group, self.block_size, self.tokens_per_slot, self.slots_per_row, self.sharding

    def advance(self, row: Row) -> Mismatch | None:
        slots, positions = self.new_slots(row)
        row.written[self.geometry] = slots
        self.store(self.tensor, self.cells, slots, row.new_words()[positions])
        return None

    @property
    def rows_per_block(self) -> int:
        return max(1, self.block_size // (self.cells.shape[1] * self.slots_per_row))

    def used_blocks(self, row: Row) -> Indices:
        """Return the blocks of this tensor that hold the row's tokens. One entry of a table may stand for several."""
        blocks = row.groups[self.group]
        slots_per_block = self.cells.shape[1] * self.slots_per_row
        blocks_per_entry = max(1, self.block_size // blocks.parts // slots_per_block)
        block_count = -(-row.length // (slots_per_block * self.tokens_per_slot))  # This rounds up.
        entry_count = -(-block_count // blocks_per_entry)
        entries = blocks.table[:entry_count].astype(np.int64)
        tensor_blocks = entries[:, None] * blocks_per_entry + np.arange(blocks_per_entry)
        return tensor_blocks.ravel()[:block_count]

    def new_slots(self, row: Row) -> tuple[Indices, Indices]:
        """Return the slots that a step writes, and the last position that each one stands for."""
        geometry = self.geometry
        if geometry not in row.new_slots:  # Most layers have the same slots.
            row.new_slots[geometry] = self._new_slots(row)
        return row.new_slots[geometry]

    def _new_slots(self, row: Row) -> tuple[Indices, Indices]:
        blocks = row.groups[self.group]
        ratio = self.tokens_per_slot
        states = np.arange(row.done // ratio, row.length // ratio)
        if blocks.slots is not None and not self.has_own_slots:
            slots = blocks.slots
        else:
            states, slots = self._slots(states, blocks)
        # Leave out padding, the null block, and each slot that is not the first in its row of the tensor.
        kept = (slots >= self.block_size) & (slots % self.slots_per_row == 0)
        last_positions = states[kept] * ratio + ratio - 1
        return slots[kept] // self.slots_per_row, last_positions

    def store(self, tensor: torch.Tensor, cells: Cells, slots: Indices, words: stamps.Words) -> None:
        """Write stamps into this tensor, or into the one that a kernel was given instead."""
        blocks, offsets = np.divmod(slots, cells.shape[1])
        check_blocks(blocks, cells)
        new = stamps.of_heads(words, self.salts, cells.shape[-1])
        if npu.races.is_on:
            _declare_write(tensor, blocks, offsets, cells[blocks, offsets], new)
        if len(slots) > _MANY_BLOCKS and _has_whole_slots(cells):
            _as_slots(cells)[blocks, offsets] = _as_slots(np.ascontiguousarray(new))
        else:
            cells[blocks, offsets] = new
        memory.mark_rows(tensor, cells, set(blocks.tolist()))

    def read(self, row: Row) -> Mismatch | None:
        blocks = row.groups[self.group]
        if self.is_whole and not self.is_draft and blocks.parts * self.cells.shape[1] == self.block_size:
            return self.read_whole(row, self.cells, blocks.table, row.length)

        key = self.geometry, self.window, self.is_replayed, self.chunk, self.is_draft
        if key not in row.read_slots:  # Most layers read the same slots.
            row.read_slots[key] = self._read_slots(row)
        return self._compare(row, self.cells, *row.read_slots[key])

    def _read_slots(self, row: Row) -> tuple[Indices, Indices]:
        """Return the slots that a step reads, and the last position that each one stands for."""
        # Find the first token that the step's first query can see. A drafter attends only from the end of the sequence.
        query = row.length if self.is_draft else row.done
        if self.window:
            first = max(row.history.replay_start if self.is_replayed else 0, query + 1 - self.window)
        elif self.chunk:
            first = query - query % self.chunk
        else:
            first = 0

        ratio = self.tokens_per_slot
        visible = np.arange(first // ratio, row.length // ratio)
        states, slots = self._slots(visible, row.groups[self.group])
        lowest_slot = self.block_size if self.is_draft else 0  # For a drafter, the null block is not checked.
        kept = (slots % self.slots_per_row == 0) & (slots >= lowest_slot)
        last_positions = states[kept] * ratio + ratio - 1
        return slots[kept] // self.slots_per_row, last_positions

    @property
    def is_whole(self) -> bool:
        """Return whether every token has a row of its own on this rank, and is read."""
        has_row_per_token = self.tokens_per_slot == self.slots_per_row == self.sharding.ranks == 1
        return has_row_per_token and not (self.window or self.chunk)

    def read_whole(self, row: Row, cells: Cells, table: Indices, length: int) -> Mismatch | None:
        """Check the first `length` tokens, through a table of the tensor's own blocks. This is the fast path."""
        size = cells.shape[1]
        block_count = -(-length // size)  # This rounds up.
        blocks = table[:block_count]
        check_blocks(blocks, cells)
        if cells.shape == self.cells.shape:
            accesses.touch_cache(self.tensor, "read", blocks)
        found = cells[blocks].reshape(-1, *cells.shape[2:])[:length]
        expected = stamps.of_heads(row.history.words[:length], self.salts, cells.shape[-1])
        if stamps.are_equal(found, expected):
            return None
        positions = np.arange(length)
        slots = _entries(table, positions // size) * size + positions % size
        return self._compare(row, cells, slots, positions)

    def holds(self, read: WholeRead, cells: Cells) -> bool:
        """Return whether every row finds its stamps. If not, `read_whole` says what is wrong."""
        blocks = read.blocks
        if len(blocks) * cells.shape[1] != len(read.words) or not 0 <= blocks.min() <= blocks.max() < len(cells):
            return False
        if cells.shape == self.cells.shape:
            accesses.touch_cache(self.tensor, "read", blocks)
        return stamps.are_of_heads(np.ascontiguousarray(cells[blocks]), read.words, self.salts, read.unused)

    def _slots(self, states: Indices, blocks: Blocks) -> tuple[Indices, Indices]:
        """Return those of the states that this rank keeps, and their slots.

        A state is what one slot holds: one token, or one run of tokens in a compressed cache. States are numbered from
        the start of the request.
        """
        ranks, rank, run = self.sharding
        states = states[states // run % ranks == rank]
        local = states // (run * ranks) * run + states % run  # These count only this rank's states.
        size = self.block_size // blocks.parts
        slots = _entries(blocks.table, local // size) * size + local % size
        return states, slots

    def _compare(self, row: Row, cells: Cells, slots: Indices, positions: Indices) -> Mismatch | None:
        """Return the first of the slots that does not hold the stamp of its position."""
        blocks, offsets = np.divmod(slots, cells.shape[1])
        check_blocks(blocks, cells)
        if cells.shape == self.cells.shape:
            accesses.touch_cache(self.tensor, "read", blocks, offsets)
        found = _as_slots(cells)[blocks, offsets] if _has_whole_slots(cells) else cells[blocks, offsets]
        expected = stamps.of_heads(row.history.words[positions], self.salts, cells.shape[-1])
        if stamps.are_equal(found, expected):
            return None
        wrong = (cells[blocks, offsets] != expected).any(axis=-1)
        at, head = map(int, np.argwhere(wrong)[0])
        scheduler_blocks = slots * self.slots_per_row // self.block_size
        in_same_block = scheduler_blocks == scheduler_blocks[at]
        wrong_positions = positions[wrong.any(axis=-1) & in_same_block]
        first_token = int(wrong_positions[0]) - self.tokens_per_slot + 1
        return Mismatch(
            cache=self,
            block=int(scheduler_blocks[at]),
            slot=int(slots[at]),
            positions=(first_token, int(wrong_positions[-1])),
            head=head,
            cells=cells[blocks[at], offsets[at], head],
        )

    @functools.cached_property
    def bytes_per_slot(self) -> float:
        return self.tensor[0, 0].nbytes / (self.slots_per_row * self.sharding.ranks)

    def copy_block(self, source: int, destination: int) -> None:
        count = self.rows_per_block
        rows = range(destination * count, (destination + 1) * count)
        self.cells[rows.start : rows.stop] = self.cells[source * count : (source + 1) * count]
        memory.mark_rows(self.tensor, self.cells, rows)


@dataclass(eq=False, kw_only=True)
class RingCache(TokenCache):
    """This cache keeps a request's last tokens in one block, which it uses as a ring buffer.

    A step reads the tokens of the run that is not yet complete. `open_run` is the length of a complete run.
    """

    open_run: int

    def used_blocks(self, row: Row) -> Indices:
        return row.groups[self.group].table[:1]

    def advance(self, row: Row) -> Mismatch | None:
        start = int(row.groups[self.group].table[0]) * self.block_size
        read = np.arange(row.done - row.done % self.open_run, row.done)
        mismatch = None
        if row.checked:
            mismatch = self._compare(row, self.cells, start + read % self.block_size, read)
        if mismatch is None:  # Otherwise the place must stay as it is, to be explained.
            kept = np.arange(row.done, row.length)[-self.block_size :]
            slots = start + kept % self.block_size
            row.written[self.geometry] = slots
            self.store(self.tensor, self.cells, slots, row.new_words()[kept])
        return mismatch

    def read(self, row: Row) -> Mismatch | None:
        return None


@dataclass(eq=False, kw_only=True)
class StateCache(Cache):
    """This cache holds recurrent states. Its tensor is [block, head, ..., width].

    A state's stamp is the hash of all the tokens that the state has taken in.
    """

    tokens_per_block: int | None  # With prefix caching, a state moves to a new block after this number of tokens.
    is_committed: bool  # A step with drafts writes no state. A commit does, when the drafts are judged.

    def advance(self, row: Row) -> Mismatch | None:
        table = row.groups[self.group].table
        # The step reads the old state at `source` of the block table, and writes the new one at `column`.
        column = self._column(row.scheduled or row.length)
        source = self._column(row.scheduled_before or row.done) if row.scheduled else column
        if row.done and row.checked:
            mismatch = self._read(row, table[source:])
            if mismatch:
                return mismatch
        if self.is_committed and row.drafts:
            return None

        written = self._write(row, table[column:], row.length, row.drafts)
        if row.checkpoint:
            earlier = self._column(row.length) - 1
            if table[earlier] != NULL_BLOCK:
                written += self._write(row, table[earlier:], row.checkpoint, 0)
        if row.scheduled and self.tokens_per_block:
            # If the step fills the old block and moves on, that block keeps the state after its last token.
            full = row.length - row.length % self.tokens_per_block
            if full > row.done and self._column(full) == source and source != column:
                written += self._write(row, table[source:], full, 0)
        self._note_write(row, written)
        return None

    def running_block(self, row: Row) -> int:
        return int(row.groups[self.group].table[self._column(row.length)])

    def commit(self, row: Row, block: int, length: int) -> None:
        """Write the state after so many of the row's tokens."""
        self._note_write(row, self._write(row, np.array([block]), length, 0))

    def _note_write(self, row: Row, blocks: list[int]) -> None:
        row.written[self.geometry] = np.array(blocks)
        memory.mark_rows(self.tensor, self.cells, blocks)
        accesses.touch_cache(self.tensor, "write", blocks)

    def _column(self, length: int) -> int:
        """Return the column of the block table that holds the state after `length` tokens."""
        return max(0, length - 1) // self.tokens_per_block if self.tokens_per_block else 0

    def _stamp(self, word: np.uint32) -> Cells:
        """Return the cells of a state with this hash, in a shape that broadcasts over one block."""
        encoded = stamps.encode(word + self.salts, self.cells.shape[-1])
        middle_dimensions = [1] * (self.cells.ndim - 3)
        return encoded.reshape(len(encoded), *middle_dimensions, -1)

    def _read(self, row: Row, blocks: Indices) -> Mismatch | None:
        """Check the state after the last accepted token. `blocks` has one state for each token of the last step."""
        if row.accepted > len(blocks):
            refuse_call(f"a kernel is told of {row.accepted} accepted tokens, and gets only {len(blocks)} states")
        block = int(blocks[row.accepted - 1])
        check_blocks(np.array([block]), self.cells)
        wrong = self.cells[block] != self._stamp(row.history.words[row.done - 1])
        if not np.count_nonzero(wrong):
            return None
        place = np.unravel_index(wrong.argmax(), wrong.shape)[:-1]
        return Mismatch(
            cache=self,
            block=block,
            slot=block,
            positions=(0, row.done - 1),
            head=int(place[0]),
            cells=self.cells[block][place],
        )

    def _write(self, row: Row, blocks: Indices, length: int, drafts: int) -> list[int]:
        """Write the state before the drafts, and one after each draft. Return the blocks that hold them."""
        chosen: list[int] = blocks[: drafts + 1].tolist()
        check_blocks(blocks[: drafts + 1], self.cells)
        words = row.new_words()[length - drafts - 1 : length]
        for block, word in zip(chosen, words, strict=False):
            self.cells[block] = self._stamp(word)
        return chosen

    def copy_block(self, source: int, destination: int) -> None:
        self.cells[destination] = self.cells[source]
        memory.mark_rows(self.tensor, self.cells, [destination])


@dataclass(eq=False, kw_only=True)
class ConvolutionCache(StateCache):
    """A convolution's state has a row for each of the last tokens, and one for each draft: [block, token, width].

    Connectors cut its width at any place, so every cell of a row holds the same byte.
    """

    window: int

    def _marks(self, words: stamps.Words, start: int, end: int) -> Cells:
        """Return one byte for each token from `start` to `end`. It is 0 only before the request's first token."""
        salt = int(self.salts[0])
        marks = [(word + salt) % 2**32 % 255 + 1 for word in words[max(start, 0) : end].tolist()]
        return np.array([0] * max(-start, 0) + marks, np.uint8)[:, None]

    def _read(self, row: Row, blocks: Indices) -> Mismatch | None:
        block = int(blocks[0])
        start = row.done - self.window
        found = self.cells[block, row.accepted - 1 :][: self.window]
        wrong = found != self._marks(row.history.words, start, row.done)
        if not np.count_nonzero(wrong):
            return None
        token, cell = np.argwhere(wrong)[0]
        return Mismatch(
            cache=self,
            block=block,
            slot=block,
            positions=(max(start, 0), row.done - 1),
            head=0,
            cells=found[token, cell : cell + 1],
        )

    def _write(self, row: Row, blocks: Indices, length: int, drafts: int) -> list[int]:
        check_blocks(blocks[:1], self.cells)
        marks = self._marks(row.new_words(), length - drafts - self.window, length)
        if len(marks) > self.cells.shape[1]:
            unsupported("drafts for a recurrent state that has no place of its own for each draft")
        self.cells[blocks[0], : len(marks)] = marks
        return [int(blocks[0])]


def _has_whole_slots(cells: Cells) -> bool:
    """Return whether the heads of each slot lie side by side."""
    return cells.ndim == 4 and cells.strides[3] == 1 and (cells.shape[2] == 1 or cells.strides[2] == cells.shape[3])


def _as_slots(cells: Cells) -> Any:
    """Return a view with one element for each slot. NumPy gathers and scatters those several times as fast."""
    width = cells.shape[-2] * cells.shape[-1]
    return cells.reshape(*cells.shape[:-2], width).view((np.void, width))[..., 0]


def _declare_write(tensor: torch.Tensor, blocks: Indices, offsets: Indices, old: Cells, new: Cells) -> None:
    """Tell the race detector which slots change. A write appends to its block, unless it also writes the first slot."""
    changes = (old != new).reshape(len(blocks), -1).any(axis=1) if len(blocks) else np.zeros(0, bool)
    blocks_begun = blocks[offsets == 0]
    if len(blocks_begun):
        overwrites = changes & np.isin(blocks, blocks_begun)
        accesses.touch_cache(tensor, "write", blocks[overwrites], offsets[overwrites])
        changes &= ~overwrites
    if changes.any():
        accesses.touch_cache(tensor, "append", blocks[changes], offsets[changes])


def _entries(table: Indices, columns: Indices) -> Indices:
    """Return entries of a block table. Past its end, a request has no block."""
    padded = np.append(table, NULL_BLOCK).astype(np.int64)
    return padded[np.minimum(columns, len(table))]


def check_blocks(blocks: Indices, cells: Cells) -> None:
    """Refuse the kernel's call if one of the blocks lies outside the cache."""
    listed = blocks.ravel().tolist() if blocks.size < _MANY_BLOCKS else [int(blocks.min()), int(blocks.max())]
    if listed and not 0 <= min(listed) <= max(listed) < len(cells):
        refuse_call(f"a kernel reaches outside the KV cache: block {max(listed)} of {len(cells)}")
