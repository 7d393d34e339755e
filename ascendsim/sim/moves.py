"""What the transfer engine and the store have in common: memory that they reach into, and faults that befall them."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from ascendsim.events import FaultInjected
from ascendsim.interfaces import MoveFault
from ascendsim.protocol import Span
from ascendsim.sim.world import Party, World


class Memory(Protocol):
    """One-sided access: none of the process's threads run. Data is packed, one byte to a granule."""

    granule_bytes: int

    def alive(self, party: Party) -> bool: ...

    def read(self, party: Party, spans: Sequence[Span]) -> list[bytes | None]:
        """None for a span that is not mapped."""

    def write(self, party: Party, pieces: Sequence[tuple[int, bytes]]) -> bool: ...


class MoveFaults:
    def __init__(self, world: World) -> None:
        self._world = world
        self._planned: list[MoveFault] = []
        self._seen: Counter[str] = Counter()

    def plan(self, fault: MoveFault) -> None:
        self._planned.append(fault)

    def draw(self, family: str, instance: str) -> list[MoveFault]:
        """The faults for the next "transfer" or "store" read."""
        self._seen[family] += 1
        due = [fault for fault in self._planned if fault.kind.startswith(family) and fault.nth == self._seen[family]]
        for fault in due:
            self._world.emit(FaultInjected, fault.kind, instance)
        return due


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
