"""Mooncake reads and writes a process's memory by address. An answer that is a string names a gap."""

import ctypes
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ascendsim.guest.instrument.unsupported import Unmodelled, unsupported
from ascendsim.guest.npu.allocator import PHANTOM_BASE, Backing
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.memory import granule_bytes
from ascendsim.protocol import Span


def read_memory(spans: Sequence[Span]) -> list[bytes | None] | str:
    try:
        views = _Mapper().map(spans)
    except Unmodelled as error:
        return error.what
    return [None if view is None else view[:, 0].tobytes() for view in views]


def write_memory(pieces: Sequence[tuple[int, bytes]]) -> bool | str:
    try:
        views = _Mapper().map([(address, len(data) * granule_bytes()) for address, data in pieces])
    except Unmodelled as error:
        return error.what
    for view, (address, data) in zip(views, pieces, strict=True):
        if view is None:
            return False
        view[:] = np.frombuffer(data, np.uint8)[:, None]
        npu.allocator.kv_on_host |= address < PHANTOM_BASE
    return True


class _Mapper:
    """This class finds the memory at an address, with a row for each granule."""

    def __init__(self) -> None:
        self._recent: list[Backing] = []
        self._mapped: list[tuple[int, int]] | None = None

    def map(self, spans: Sequence[Span]) -> list[NDArray[np.uint8] | None]:
        granule = granule_bytes()
        if any(length % granule or (address >= PHANTOM_BASE and address % granule) for address, length in spans):
            unsupported(f"a transfer that splits KV into pieces of under {granule} bytes")
        return [self._phantom(*span) if span[0] >= PHANTOM_BASE else self._real(*span) for span in spans]

    def _phantom(self, address: int, length: int) -> NDArray[np.uint8] | None:
        for stores in (self._recent, npu.allocator.phantoms.values()):
            for store in stores:
                if store.address <= address and address + length <= store.address + store.nbytes:
                    if store not in self._recent:
                        self._recent.append(store)
                    start = (address - store.address) // granule_bytes()
                    return store.ensure_cells()[start : start + length // granule_bytes(), None]
        return None

    def _real(self, address: int, length: int) -> NDArray[np.uint8] | None:
        if self._mapped is None:
            with open("/proc/self/maps") as lines:
                ranges = [line.split()[0].split("-") for line in lines if line.split()[1].startswith("rw")]
            self._mapped = [(int(start, 16), int(end, 16)) for start, end in ranges]
        reached = address
        for start, end in self._mapped:
            reached = end if start <= reached < end else reached
        if not length or reached < address + length:
            return None
        raw = memoryview((ctypes.c_char * length).from_address(address))
        return np.frombuffer(raw, np.uint8).reshape(-1, granule_bytes())
