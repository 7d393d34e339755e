"""Each stream has its own queue. So it has its own time, and its own knowledge of which work is finished."""

import functools
from typing import Any, NamedTuple

from ascendsim.guest.instrument.process_context import this_process
from ascendsim.protocol.messages import Launched
from ascendsim.protocol.vector_clocks import NOTHING, Agent, VectorClock, joined


class Mark(NamedTuple):
    """A mark is a place in a stream's queue. An event holds one."""

    done_ns: int = 0
    clock: VectorClock = NOTHING


class StreamState:
    """This class knows until when a stream is busy, and which work comes before its next launch."""

    def __init__(self, number: int) -> None:
        self.number, self.busy_until_ns = number, 0
        self.freed: list[Any] = []  # The allocator may give this memory to the stream's next tensors.
        self._clock = self._last_heard = NOTHING
        self._launches = 0

    @functools.cached_property
    def agent(self) -> Agent:
        return this_process().spec.number, "stream", self.number

    def launch(self, kind: Any, what: str, where: str | None, is_draft: bool) -> Launched:
        self._launches += 1
        return Launched(kind, self.agent, self._launches, self._known(), what, where, is_draft=is_draft)

    def mark(self, now_ns: int) -> Mark:
        clock = {**self._known(), self.agent: self._launches} if self._launches else self._known()
        return Mark(max(self.busy_until_ns, now_ns), clock)

    def wait_for(self, mark: Mark) -> None:
        self.busy_until_ns, self._clock = max(self.busy_until_ns, mark.done_ns), joined(self._clock, mark.clock)

    def _known(self) -> VectorClock:
        """Return the stream's clock. What a thread adds to the queue comes after all that the thread knows."""
        if (heard := this_process().thread_state().clock) is not self._last_heard:
            self._clock, self._last_heard = joined(self._clock, heard), heard
        return self._clock


DEFAULT_STREAM = StreamState(0)


def current() -> StreamState:
    return this_process().thread_state().stream or DEFAULT_STREAM
