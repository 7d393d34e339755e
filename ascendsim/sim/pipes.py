"""One-way pipes between an instance's processes. They carry its RPCs, and tell a parent that its child has ended."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ascendsim.sim.world import NOT_YET, Party, Wait


@dataclass
class _Pipe:
    messages: deque[bytes] = field(default_factory=deque)
    writers: list[Party] = field(default_factory=list)
    readers: list[Party] = field(default_factory=list)
    ended: bool = False


class Pipes:
    """A pipe ends when the last process that held its writing end lets go. One that was never held never ends."""

    def __init__(self) -> None:
        self._pipes: dict[int, _Pipe] = defaultdict(_Pipe)

    def hold(self, party: Party, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._pipes[number].writers.append(party)

    def release(self, party: Party, number: int) -> None:
        pipe = self._pipes[number]
        if party in pipe.writers:
            pipe.writers = [writer for writer in pipe.writers if writer is not party]
            pipe.ended = not pipe.writers
            self._changed(pipe)

    def write(self, party: Party, numbers: Iterable[int], message: bytes) -> None:
        for number in numbers:
            self._pipes[number].messages.append(message)
            self._changed(self._pipes[number])

    def read(self, party: Party, number: int, timeout_ns: int | None) -> Wait:
        """Gives a message, False at the end of the pipe, or None on a time-out."""

        def attempt() -> Any:
            if not self.readable(party, number):
                return NOT_YET
            messages = self._pipes[number].messages
            return messages.popleft() if messages else False

        return Wait(attempt, timeout_ns)

    def readable(self, party: Party, number: int) -> bool:
        pipe = self._pipes[number]
        if party not in pipe.readers:
            pipe.readers.append(party)
        return bool(pipe.messages) or pipe.ended

    def forget(self, party: Party) -> None:
        for number in list(self._pipes):
            self.release(party, number)

    def _changed(self, pipe: _Pipe) -> None:
        for reader in pipe.readers:
            reader.retry()
