"""The transfer engine and the store both reach into the memory of other processes."""

import bisect
from collections.abc import Sequence
from typing import Protocol

from ascendsim.protocol.messages import Launched, Span
from ascendsim.sim.world import SimProcess


class Memory(Protocol):
    """This class reads and writes the memory of simulated processes.

    Access is one-sided, so none of the process's threads run. Data is packed, with one byte for each granule.
    """

    granule_bytes: int

    def alive(self, process: SimProcess) -> bool: ...

    def read(self, process: SimProcess, spans: Sequence[Span]) -> list[bytes | None]:
        """Return the data of each span, or None for a span that is not mapped."""

    def write(self, process: SimProcess, pieces: Sequence[tuple[int, bytes]], writer: str) -> bool:
        """Write each piece at its address. `writer` says in words who does that, to explain wrong KV."""

    def announce(self, process: SimProcess, launch: Launched, spans: Sequence[Span], writes: bool) -> None:
        """Tell a process that a peer's transfer reaches its memory, so that it can look for a race."""


class Regions:
    """This class holds the ranges of memory that a process has registered for transfers."""

    def __init__(self) -> None:
        self._ranges: list[tuple[int, int]] = []  # the start and the end of each, in order

    def add(self, address: int, length: int) -> bool:
        index = bisect.bisect_left(self._ranges, (address,))
        if any(
            start < address + length and address < end for start, end in self._ranges[max(0, index - 1) : index + 1]
        ):
            return False
        self._ranges.insert(index, (address, address + length))
        return True

    def remove(self, address: int) -> bool:
        index = bisect.bisect_left(self._ranges, (address,))
        if found := index < len(self._ranges) and self._ranges[index][0] == address:
            del self._ranges[index]
        return found

    def covers(self, address: int, length: int) -> bool:
        return self.start_of(address, length) is not None

    def start_of(self, address: int, length: int) -> int | None:
        """Return the start of the one region that holds the whole span. Two adjacent regions do not count."""
        index = bisect.bisect_left(self._ranges, (address + 1,)) - 1
        return self._ranges[index][0] if index >= 0 and address + length <= self._ranges[index][1] else None

    def bytes_from(self, address: int) -> int:
        """Return the size of all the regions that start at this address or above it."""
        return sum(end - start for start, end in self._ranges if start >= address)

    def __len__(self) -> int:
        return len(self._ranges)
