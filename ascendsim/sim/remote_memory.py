"""The transfer engine and the store both reach into the memory of other processes."""

from collections.abc import Sequence
from typing import Protocol

from ascendsim.protocol import Span
from ascendsim.sim.world import SimProcess


class Memory(Protocol):
    """Access is one-sided, so none of the process's threads run. Data is packed, with one byte for each granule."""

    granule_bytes: int

    def alive(self, process: SimProcess) -> bool: ...

    def read(self, process: SimProcess, spans: Sequence[Span]) -> list[bytes | None]:
        """Return the data of each span, or None for a span that is not mapped."""

    def write(self, process: SimProcess, pieces: Sequence[tuple[int, bytes]]) -> bool: ...


class Regions:
    """Regions are the ranges of memory that are registered."""

    def __init__(self) -> None:
        self._lengths: dict[int, int] = {}

    def add(self, address: int, length: int) -> bool:
        if any(start < address + length and address < start + size for start, size in self._lengths.items()):
            return False
        self._lengths[address] = length
        return True

    def remove(self, address: int) -> bool:
        return self._lengths.pop(address, None) is not None

    def covers(self, address: int, length: int) -> bool:
        """Return whether one region holds the whole span. Two adjacent regions do not count."""
        return any(start <= address and address + length <= start + size for start, size in self._lengths.items())
