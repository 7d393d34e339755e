"""This module works out what a wrong place of a cache holds instead, and who wrote it last."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from ascendsim.events import Found, LocalWrite, Misread
from ascendsim.guest.compat import adapters
from ascendsim.guest.model import stamps
from ascendsim.guest.model.caches import Mismatch
from ascendsim.guest.model.layers import Layer
from ascendsim.guest.model.rows import History, Indices, Row
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.protocol.request_ids import request_number

_MOST_HEADS = 256
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.int8, torch.uint8, torch.float8_e4m3fn)


class StepWrite(NamedTuple):
    """This records the slots that a step wrote for one request.

    The allocator's log of writes holds these records, beside those of writes by address.
    """

    name: str
    slots: Mapping[Hashable, Indices]
    time_ns: int


class Known(NamedTuple):
    """These are the layers and the requests that a worker knows. A wrong stamp may belong to one of them."""

    layers: Sequence[Layer]
    running: Mapping[str, History]
    ended: Mapping[str, History]


def explain(row: Row, mismatch: Mismatch, known: Known, *, is_draft: bool) -> Misread:
    """Describe a wrong place of a cache: where it is, what it holds instead, and who wrote it last."""
    cache = mismatch.cache
    return Misread(
        adapters.rank_group("world").rank,
        *_identify(row, mismatch, known),
        *mismatch.positions,
        layer=cache.layer,
        tensor=cache.index,
        block=mismatch.block,
        head=cache.heads[mismatch.head],
        is_draft=is_draft,
        last_writer=next((each.writer for each in writes_to(mismatch)), None),
    )


def wrong_input(row: Row, what: str, layer: str | None = None) -> Misread:
    """Describe a step in which the model, or a kernel, was given something that does not fit the request."""
    return Misread(adapters.rank_group("world").rank, "wrong-input", what, row.done, row.length - 1, layer=layer)


def _identify(row: Row, mismatch: Mismatch, known: Known) -> tuple[Found, str | None]:
    """Return what kind of wrong stamp the place holds, and whose stamp it is, if that can be found.

    It tries one guess after another: a wrong word under the right salt, and then a right word under a wrong salt.
    """
    cells = mismatch.cells
    cache = mismatch.cache
    if not cells.any():
        return "never-written", None
    if len(cells) < stamps.STAMP_CELLS:
        return "unknown", None
    stamp = stamps.decode(cells[None])
    own_words = row.history.words

    word = stamp - cache.salts[mismatch.head]
    if (own_words == word ^ stamps.SPOILT).any():
        return "spoilt", None
    places = np.flatnonzero(own_words == word)
    if places.size:
        return "another-position", f"position {places[0]}"
    if place := _place_among(known.running, word):
        return "another-request", place
    if place := _place_among(known.ended, word):
        return "stale", place

    salts_of_all_heads = cache.salts_for(range(_MOST_HEADS), cache.tensor.dtype)
    heads = np.flatnonzero(np.isin(stamp - salts_of_all_heads, own_words))
    if heads.size:
        return "another-head", f"head {heads[0]}"
    for dtype in _DTYPES:
        if np.isin(stamp - cache.salts_for(cache.heads, dtype), own_words).any():
            return "another-dtype", f"{dtype}, but is read as {cache.tensor.dtype}".replace("torch.", "")
    for layer in known.layers:
        for other in layer.caches:
            if np.isin(stamp - other.salts, own_words).any():
                return "another-tensor", f"tensor {other.index} of {other.layer}"
    return "unknown", None


def _place_among(histories: Mapping[str, History], word: stamps.Words) -> str | None:
    """Name the first of these requests that has the word, and the word's position in it."""
    for name, history in histories.items():
        places = np.flatnonzero(history.words == word)
        if places.size:
            return f"position {places[0]} of {_called(name)}"
    return None


def address_of(mismatch: Mismatch) -> int:
    return memory.address_of(mismatch.cells, mismatch.cache.tensor)


def writes_to(mismatch: Mismatch) -> Iterator[LocalWrite]:
    """Yield the writes to the wrong place that the worker remembers, the last one first."""
    address = address_of(mismatch)
    for write in reversed(npu.allocator.writes):
        if isinstance(write, StepWrite):
            if mismatch.slot in write.slots.get(mismatch.cache.geometry, ()):
                yield LocalWrite(write.time_ns, f"a step of {_called(write.name)}", ())
        elif write.covers(address):
            yield LocalWrite(write.time_ns, write.writer, write.stack)


def _called(name: str) -> str:
    """Return the words by which a report names the request with this id."""
    number = request_number(name)
    return f"request {number}" if number is not None and number >= 0 else "a settling request"
