"""The launch queue decides when a kernel computes its values: now, in a graph, or after a replay that waits."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ascendsim.guest.instrument.process_context import WaitQueue, this_process

Launch = Callable[[], object]


@dataclass(eq=False)
class Gate:
    """A closed gate holds back the launches behind it."""

    open: bool = False


class _PerThread(threading.local):
    """Real threads have streams of their own. Simulated threads all share one of these."""

    def __init__(self) -> None:
        self.recordings: list[list[Launch | Gate]] = []
        self.replays = False


class LaunchQueue:
    """A launch runs at once, unless a graph records it, or a replay before it still waits."""

    def __init__(self) -> None:
        self._pending: deque[Launch | Gate] = deque()  # This holds a replay that waits, and what came after it.
        self._own = _PerThread()
        self.is_draining = False

    @functools.cached_property
    def _drained(self) -> WaitQueue:
        return this_process().wait_queue()

    @property
    def recording(self) -> bool:
        return bool(self._own.recordings)

    @property
    def stalled(self) -> bool:
        return bool(self._pending)

    def launch(self, action: Launch) -> None:
        if self._own.recordings:
            self._own.recordings[-1].append(action)
        elif self._pending and self._own.replays:
            self._pending.append(action)
        else:
            action()

    def begin_recording(self) -> list[Launch | Gate]:
        self._own.recordings.append([])
        return self._own.recordings[-1]

    def end_recording(self) -> list[Launch | Gate]:
        return self._own.recordings.pop()

    def record_gate(self, gate: Gate) -> None:
        if self._own.recordings:
            self._own.recordings[-1].append(gate)

    def replay(self, launches: Iterable[Launch | Gate]) -> None:
        self._own.replays = True
        self._pending.extend(launches)
        self.drain()

    def drain(self) -> None:
        """Run the pending launches up to the first closed gate."""
        pending = self._pending
        while pending and not (isinstance(pending[0], Gate) and not pending[0].open):
            entry = pending.popleft()
            if not isinstance(entry, Gate):
                before, self.is_draining = self.is_draining, True
                entry()
                self.is_draining = before
        if not pending:
            self._drained.notify(None)

    def wait_until_drained(self) -> None:
        while self._pending and self._own.replays:
            self._drained.wait()
