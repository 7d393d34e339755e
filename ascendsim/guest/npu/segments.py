"""Without expandable segments, torch_npu cuts tensors out of fixed segments, and cannot return one that is partly used.

This module counts the memory that is stranded in that way. The sizes are those of torch_npu's NPUCachingAllocator.cpp.
"""

import bisect
from typing import NamedTuple

_MIB = 1 << 20
SMALL_BYTES = _MIB  # Tensors up to this size have a pool of their own, which strands next to nothing.
_PADDING, _BLOCK_UNIT = 32, 512
_SHARED_BELOW, _SHARED_SEGMENT, _SEGMENT_UNIT = 10 * _MIB, 20 * _MIB, 2 * _MIB


class Block(NamedTuple):
    """A block is a segment, or a part of one."""

    size: int
    start: int


class Segments:
    """This class places tensors in segments, as the caching allocator does."""

    def __init__(self) -> None:
        self._segments: set[Block] = set()
        self._free: list[Block] = []  # The smallest comes first.
        self._free_from: dict[int, Block] = {}
        self._free_until: dict[int, Block] = {}
        self._returned: list[Block] = []
        self._next_start = 0

    def take(self, nbytes: int) -> Block:
        """Return the smallest free block that holds a tensor, or the start of a new segment."""
        self._merge_returned()
        size = _round_up(nbytes + _PADDING, _BLOCK_UNIT)
        place = bisect.bisect_left(self._free, (size, 0))
        block = self._remove(self._free[place]) if place < len(self._free) else self._new_segment(size)
        if block.size - size <= SMALL_BYTES:
            return block
        self._add(Block(block.size - size, block.start + size))
        return Block(size, block.start)

    def give_back(self, block: Block) -> None:
        """Note that a block is free. The garbage collector may call this in the middle of any other method."""
        self._returned.append(block)

    def empty_cache(self) -> None:
        self._merge_returned()
        for segment in self._segments.intersection(self._free):
            self._segments.remove(self._remove(segment))

    def stranded_bytes(self) -> int:
        self._merge_returned()
        return sum(block.size for block in self._free if block not in self._segments)

    def _new_segment(self, size: int) -> Block:
        size = _SHARED_SEGMENT if size < _SHARED_BELOW else _round_up(size, _SEGMENT_UNIT)
        segment = Block(size, self._next_start)
        self._segments.add(segment)
        self._next_start += size + 1  # With this gap, the blocks of two segments never merge.
        return segment

    def _merge_returned(self) -> None:
        while self._returned:
            size, start = self._returned.pop()
            if after := self._free_from.get(start + size):
                size += self._remove(after).size
            if before := self._free_until.get(start):
                size, start = size + self._remove(before).size, before.start
            self._add(Block(size, start))

    def _add(self, block: Block) -> None:
        bisect.insort(self._free, block)
        self._free_from[block.start] = self._free_until[block.start + block.size] = block

    def _remove(self, block: Block) -> Block:
        del self._free[bisect.bisect_left(self._free, block)]
        del self._free_from[block.start], self._free_until[block.start + block.size]
        return block


def _round_up(nbytes: int, unit: int) -> int:
    return -(-nbytes // unit) * unit
