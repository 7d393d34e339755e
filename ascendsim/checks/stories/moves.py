"""This module follows KV backwards through transfers and pools, by its address."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ascendsim.checks.stories.past import Past, Process
from ascendsim.history import MemoryMoved

_MOST_SPANS = 256  # The blocks of so many spans are named. The further layers mostly repeat them.


class Place(NamedTuple):
    """A place is an address of one worker."""

    process: Process
    address: int


def sides_of(move: MemoryMoved, past: Past) -> tuple[tuple[Process | None, Sequence[int]], ...]:
    """Return the worker and the spans that a move reads, and those that it writes. A pool is no worker."""
    own, other = ((move.instance, move.process), move.own), (past.ports.get(move.peer_port), move.peers or ())
    return (other, own) if move.op in ("pull", "load") else (own, other)


def blocks_of(process: Process | None, spans: Sequence[int], past: Past) -> list[int]:
    blocks: set[int] = set()
    for address, length in itertools.islice(_pairs(spans), _MOST_SPANS) if process else ():
        assert process
        first, last = past.block_at(process, address), past.block_at(process, address + length - 1)
        blocks.update(range(first, last + 1) if first is not None and last is not None else ())
    return sorted(blocks)


def writes(move: MemoryMoved, place: Place, past: Past) -> bool:
    process, spans = sides_of(move, past)[1]
    return process == place.process and _index_of(place.address, spans) is not None


def origin(
    move: MemoryMoved, place: Place, earlier: Sequence[MemoryMoved], past: Past
) -> tuple[MemoryMoved, Place] | None:
    """Return the move that has read what this one writes to the place, and where it has read that."""
    (source, read), (_, written) = sides_of(move, past)
    index = _index_of(place.address, written) or 0
    offset = place.address - written[2 * index]
    if source:
        return move, Place(source, read[2 * index] + offset)
    for key, spans in _spans_by_key(move):
        for save in reversed(earlier) if index in spans else ():
            saved = dict(_spans_by_key(save)).get(key) if save.op == "save" else None
            if saved is not None and len(saved) == len(spans):
                return save, Place((save.instance, save.process), save.own[2 * saved[index - spans.start]] + offset)
    return None


def _spans_by_key(move: MemoryMoved) -> Iterator[tuple[str, range]]:
    start = 0
    for key, count in move.keys:
        yield key, range(start, start := start + count)


def _pairs(spans: Sequence[int]) -> Iterator[tuple[int, int]]:
    return zip(spans[::2], spans[1::2], strict=True)


def _index_of(address: int, spans: Sequence[int]) -> int | None:
    return next((index for index, (start, length) in enumerate(_pairs(spans)) if 0 <= address - start < length), None)
