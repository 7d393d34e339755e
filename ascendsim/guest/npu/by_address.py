"""Mooncake reads and writes a process's memory by address. An answer that is a string names a gap."""

import array
import bisect
import ctypes
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ascendsim.events import Stack
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import Unmodelled, unsupported
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.allocator import Backing
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.memory import granule_bytes
from ascendsim.protocol.messages import PHANTOM_BASE, Packed, Span

_MOST_ROWS = 4096  # A write to more rows is logged as one span.
_caches: list[Backing] = []  # The KV cache is reached thousands of times, and never moves. So it is searched first.
_address_of = operator.attrgetter("address")


class _Place(NamedTuple):
    """A place is some granules of a phantom, or of real memory."""

    start: int  # the first cell of a phantom, or the address in real memory
    granules: int
    phantom: Backing | None

    def view(self) -> NDArray[np.uint8]:
        """Return the memory, with a row for each granule."""
        if self.phantom:
            return self.phantom.ensure_cells()[self.start : self.start + self.granules, None]
        raw = memoryview((ctypes.c_char * (self.granules * granule_bytes())).from_address(self.start))
        return np.frombuffer(raw, np.uint8).reshape(self.granules, -1)

    def is_zero(self) -> bool:
        if self.phantom and not self.phantom.was_written(self.start, self.granules):
            return True
        return not np.count_nonzero(self.view())


class Write(NamedTuple):
    """This entry of the log says who has written which memory."""

    writer: str
    spans: "array.array[int]"  # Each address is followed by a length.
    time_ns: int
    stack: Stack = ()

    def covers(self, address: int) -> bool:
        starts, lengths = np.array(self.spans, np.int64).reshape(-1, 2).T
        return bool(((starts <= address) & (address < starts + lengths)).any())


def phantom_cells(address: int, granules: int, writer: str | None) -> NDArray[np.uint8] | None:
    """Return the cells from an address on, or None if no phantom holds them all. Name a writer to change them."""
    span = address, granules * granule_bytes()
    place = _place_of(span)
    if place and place.phantom and writer:
        place.phantom.mark_written(place.start, granules)
        _log_of(writer).extend(span)
    return place and place.view()[:, 0]


def addresses_of_cells(starts: NDArray[Any], nbytes: int, writer: str | None) -> NDArray[Any] | None:
    """Return the real address of the first cell of each run, or None if a run does not lie in one phantom."""
    found, holders = np.empty_like(starts), _holders_of(starts, starts + nbytes)
    if holders is None:
        return None
    for store, own in holders:
        offsets = (starts[own] - store.address) // granule_bytes()
        found[own] = store.ensure_cells().ctypes.data + offsets
        if writer:
            store.mark_runs_written(offsets, nbytes // granule_bytes())
    if writer:
        _log_of(writer).frombytes(np.stack((starts, np.full_like(starts, nbytes)), axis=1).tobytes())
    return found


def cells_to_zero(starts: NDArray[Any], ends: NDArray[Any], writer: str) -> list[NDArray[np.uint8]] | None:
    """Log a write of zeros to some runs, and return those of their cells that may not be zero yet.

    Return None if a run does not lie in one phantom.
    """
    granule, found = granule_bytes(), []
    starts, ends = starts - starts % granule, ends + -ends % granule
    _log_of(writer).frombytes(np.stack((starts, ends - starts), axis=1).tobytes())
    if (holders := _holders_of(starts, ends)) is None:
        return None
    for store, own in holders:
        firsts, lasts = (starts[own] - store.address) // granule, (ends[own] - store.address) // granule
        written, cells = store.were_written(firsts, lasts), store.ensure_cells()
        found += [cells[first:last] for first, last in _joined(firsts[written], lasts[written])]
    return found


def _joined(starts: NDArray[Any], ends: NDArray[Any]) -> Iterator[tuple[int, int]]:
    """Return the same places in fewer runs. A kernel's programs mostly take neighbouring ones."""
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    is_first = np.append(True, starts[1:] > ends[:-1])[: len(starts)]
    return zip(starts[is_first].tolist(), ends[np.roll(is_first, -1)].tolist(), strict=True)


def _holders_of(starts: NDArray[Any], ends: NDArray[Any]) -> list[tuple[Backing, NDArray[np.bool_]]] | None:
    """Return each phantom with the runs that it holds, or None if a run does not lie in one phantom."""
    found, pending = [], np.ones(len(starts), bool)
    while pending.any():
        first = pending.argmax()
        place = _place_of((int(starts[first]), int(ends[first] - starts[first])))
        if place is None or (store := place.phantom) is None:
            return None
        own = (store.address <= starts) & (ends <= store.address + store.nbytes)
        found.append((store, own))
        pending &= ~own
    return found


def note_write(rows: torch.Tensor, picked: Any, writer: str, stack: Stack) -> None:
    """Log that an op of torch writes to a KV cache: to the picked rows of this view, or else to all of them."""
    if (store := memory.backing(rows)) and store.is_cache and rows.numel() and rows.dim():
        if picked is None and len(rows) > _MOST_ROWS:
            rows = rows[None]
        size, indices = rows.element_size(), np.arange(len(rows)) if picked is None else np.ravel(picked)
        starts = store.address + (rows.storage_offset() + indices.astype(np.int64) * rows.stride(0)) * size
        extent = 1 + sum((count - 1) * stride for count, stride in zip(rows.shape[1:], rows.stride()[1:], strict=True))
        spans = array.array("q", np.stack((starts, np.full_like(starts, extent * size)), axis=1).tobytes())
        npu.allocator.writes.append(Write(writer, spans, this_process().now_ns(), stack))


def _place_of(span: Span) -> _Place | None:
    return _Mapper().map([span])[0]


def _log_of(writer: str) -> "array.array[int]":
    """Return the spans that the running launch has written."""
    writes = npu.allocator.writes
    if not (writes and isinstance(writes[-1], Write) and writes[-1].writer is writer):
        writes.append(Write(writer, array.array("q"), this_process().now_ns(), locations.stack()))
    spans: array.array[int] = writes[-1].spans
    return spans


def read_memory(spans: Sequence[Span]) -> list[Packed | None] | str:
    try:
        places = _Mapper().map(spans)
    except Unmodelled as error:
        return error.what
    return [place and (place.granules if place.is_zero() else place.view()[:, 0].tobytes()) for place in places]


def write_memory(pieces: Sequence[tuple[int, Packed]], writer: str, time_ns: int) -> bool | str:
    granule = granule_bytes()
    spans = [(address, granule * (data if isinstance(data, int) else len(data))) for address, data in pieces]
    try:
        places = _Mapper().map(spans)
    except Unmodelled as error:
        return error.what
    npu.allocator.writes.append(Write(writer, array.array("q", itertools.chain(*spans)), time_ns, locations.stack()))
    for place, (_, data) in zip(places, pieces, strict=True):
        if place is None:
            return False
        if isinstance(data, bytes):
            place.view()[:] = np.frombuffer(data, np.uint8)[:, None]
            if place.phantom:
                place.phantom.mark_written(place.start, place.granules)
        elif not place.is_zero():  # Writing zeros over zeros would only use up memory.
            place.view()[:] = 0
        npu.allocator.kv_on_host |= place.phantom is None
    return True


class _Mapper:
    """This class finds the memory at an address."""

    def __init__(self) -> None:
        self._granule = granule_bytes()

    @functools.cached_property
    def _phantoms(self) -> list[Backing]:
        phantoms = list(npu.allocator.phantoms.values())  # They were made in the order of their addresses.
        _caches[:] = [each for each in phantoms if each.is_cache]
        return phantoms

    def map(self, spans: Sequence[Span]) -> list[_Place | None]:
        granule = self._granule
        if any(length % granule or (address >= PHANTOM_BASE and address % granule) for address, length in spans):
            unsupported(f"a transfer that splits KV into pieces of under {granule} bytes")
        return [self._phantom(*span) if span[0] >= PHANTOM_BASE else self._real(*span) for span in spans]

    def _phantom(self, address: int, length: int) -> _Place | None:
        store = _holder(_caches, address, length) or _holder(self._phantoms, address, length)
        if store is None:
            return None
        store.ensure_cells()  # From now on, the phantom counts as KV.
        return _Place((address - store.address) // self._granule, length // self._granule, store)

    def _real(self, address: int, length: int) -> _Place | None:
        reached = address
        for start, end in self._writable:
            reached = end if start <= reached < end else reached
        return _Place(address, length // self._granule, None) if length and reached >= address + length else None

    @functools.cached_property
    def _writable(self) -> list[tuple[int, int]]:
        with open("/proc/self/maps") as lines:
            ranges = [line.split()[0].split("-") for line in lines if line.split()[1].startswith("rw")]
        return [(int(start, 16), int(end, 16)) for start, end in ranges]


def _holder(phantoms: list[Backing], address: int, length: int) -> Backing | None:
    index = bisect.bisect_right(phantoms, address, key=_address_of) - 1
    if index < 0 or address + length > phantoms[index].address + phantoms[index].nbytes:
        return None
    return phantoms[index]
