"""What the transfer engine and the store have in common: the memory that they reach into."""

from collections.abc import Sequence
from typing import Protocol

from ascendsim.protocol import Span
from ascendsim.sim.world import Party


class Memory(Protocol):
    """One-sided access: none of the process's threads run. Data is packed, one byte to a granule."""

    granule_bytes: int

    def alive(self, party: Party) -> bool: ...

    def read(self, party: Party, spans: Sequence[Span]) -> list[bytes | None]:
        """None for a span that is not mapped."""

    def write(self, party: Party, pieces: Sequence[tuple[int, bytes]]) -> bool: ...


class Regions:
    """Registered memory."""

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
        """A span over two adjacent regions is not covered."""
        return any(start <= address and address + length <= start + size for start, size in self._lengths.items())
