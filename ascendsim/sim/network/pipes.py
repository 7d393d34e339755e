"""One-way pipes connect an instance's processes. They carry its RPCs, and tell a parent that its child has ended."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ascendsim.protocol.services import NOT_YET, Wait
from ascendsim.sim.world import SimProcess


@dataclass
class _Pipe:
    """A pipe holds the messages that nobody has read yet."""

    messages: deque[bytes] = field(default_factory=deque)
    writers: list[SimProcess] = field(default_factory=list)
    readers: list[SimProcess] = field(default_factory=list)
    ended: bool = False


class Pipes:
    """A pipe ends when the last process that held its writing end lets go. One that was never held never ends."""

    def __init__(self) -> None:
        self._pipes: dict[int, _Pipe] = defaultdict(_Pipe)

    def hold(self, process: SimProcess, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._pipes[number].writers.append(process)

    def release(self, process: SimProcess, number: int) -> None:
        pipe = self._pipes[number]
        if process in pipe.writers:
            pipe.writers = [writer for writer in pipe.writers if writer is not process]
            pipe.ended = not pipe.writers
            self._changed(pipe)

    def write(self, process: SimProcess, numbers: Iterable[int], message: bytes) -> None:
        for number in numbers:
            self._pipes[number].messages.append(message)
            self._changed(self._pipes[number])

    def read(self, process: SimProcess, number: int, timeout_ns: int | None) -> Wait[Any]:
        """Return a message, False at the end of the pipe, or None on a time-out."""

        def attempt() -> Any:
            if not self.readable(process, number):
                return NOT_YET
            messages = self._pipes[number].messages
            return messages.popleft() if messages else False

        return Wait(attempt, timeout_ns)

    def readable(self, process: SimProcess, number: int) -> bool:
        pipe = self._pipes[number]
        if process not in pipe.readers:
            pipe.readers.append(process)
        return bool(pipe.messages) or pipe.ended

    def forget(self, process: SimProcess) -> None:
        for number in list(self._pipes):
            self.release(process, number)

    def _changed(self, pipe: _Pipe) -> None:
        for reader in pipe.readers:
            reader.retry()
