"""This module works out what a wrong place of a cache holds instead, and who wrote it last."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from ascendsim.events import Found, Misread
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
    """A step wrote these slots for one request. The allocator's log holds these beside the writes by address."""

    name: str
    slots: Mapping[Hashable, Indices]


class Known(NamedTuple):
    layers: Sequence[Layer]
    running: Mapping[str, History]
    ended: Mapping[str, History]


def explain(row: Row, mismatch: Mismatch, known: Known, *, is_draft: bool) -> Misread:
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
        last_writer=_last_writer(mismatch),
    )


def wrong_input(row: Row, what: str, layer: str | None = None) -> Misread:
    """Describe a step in which the model, or a kernel, was given something that does not fit the request."""
    return Misread(adapters.rank_group("world").rank, "wrong-input", what, row.done, row.length - 1, layer=layer)


def _identify(row: Row, mismatch: Mismatch, known: Known) -> tuple[Found, str | None]:
    cells, cache = mismatch.cells, mismatch.cache
    if not cells.any():
        return "never-written", None
    if len(cells) < stamps.STAMP_CELLS:
        return "unknown", None
    stamp = stamps.decode(cells[None])
    word, own = stamp - cache.salts[mismatch.head], row.history.words
    if (own == word ^ stamps.SPOILT).any():
        return "spoilt", None
    if (places := np.flatnonzero(own == word)).size:
        return "another-position", f"position {places[0]}"
    kinds: tuple[tuple[Found, Mapping[str, History]], ...] = ("another-request", known.running), ("stale", known.ended)
    for found, histories in kinds:
        for name, history in histories.items():
            if (places := np.flatnonzero(history.words == word)).size:
                return found, f"position {places[0]} of {_called(name)}"
    if (heads := np.flatnonzero(np.isin(stamp - cache.salts_for(range(_MOST_HEADS), cache.tensor.dtype), own))).size:
        return "another-head", f"head {heads[0]}"
    for dtype in _DTYPES:
        if np.isin(stamp - cache.salts_for(cache.heads, dtype), own).any():
            return "another-dtype", f"{dtype}, but is read as {cache.tensor.dtype}".replace("torch.", "")
    for other in (other for layer in known.layers for other in layer.caches):
        if np.isin(stamp - other.salts, own).any():
            return "another-tensor", f"tensor {other.index} of {other.layer}"
    return "unknown", None


def _last_writer(mismatch: Mismatch) -> str | None:
    address = memory.address_of(mismatch.cells, mismatch.cache.tensor)
    for write in reversed(npu.allocator.writes):
        if isinstance(write, StepWrite):
            if mismatch.slot in write.slots.get(mismatch.cache.geometry, ()):
                return f"a step of {_called(write.name)}"
        elif write.covers(address):
            return write.writer
    return None


def _called(name: str) -> str:
    number = request_number(name)
    return f"request {number}" if number is not None and number >= 0 else "a settling request"
