"""Streams, events and graphs.

Values are computed when a kernel is launched; only time is queued. So a race between a kernel and a transfer is
not seen. A graph records the launches that have a value to compute, and runs them again on replay.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self

from ascendsim.guest import kernel
from ascendsim.guest.gaps import gap
from ascendsim.guest.npu import memory, sites, timeline

Launch = Callable[[], object]

warming_up = False  # start-up runs dummy batches whose results nobody reads
timing: Callable[[str], AbstractContextManager[Any]] = nullcontext  # around each kernel that computes, by its name
_capturing = False
_queue: deque["Launch | ExternalEvent"] = deque()  # a replay that waits for its parameters, and what came after it
_drained = kernel.WaitQueue()


class _PerThread(threading.local):
    """Real threads are on streams of their own. Simulated ones share this."""

    def __init__(self) -> None:
        self.recordings: list[list[Launch | ExternalEvent]] = []
        self.replays = False


_own = _PerThread()


@contextmanager
def warm_up() -> Iterator[None]:
    global warming_up
    stepping, timeline.stepping, warming_up = timeline.stepping, False, True
    yield
    timeline.stepping, warming_up = stepping, False


def recording() -> bool:
    return bool(_own.recordings)


def launch(action: Launch) -> None:
    if _own.recordings:
        _own.recordings[-1].append(action)
    elif _queue and _own.replays:
        _queue.append(action)
    else:
        action()


def synchronize(op: str, *, counted: bool = True) -> None:
    while _queue and _own.replays and not warming_up:  # as on a device, a replay waits for its parameters
        _drained.wait()
    timeline.settle(timeline.busy_until_ns)
    if counted:
        timeline.count("syncs", op)
    if kernel.on_main_thread():
        timeline.unread_copies = 0


def read_back(op: str) -> None:
    """The host needs a value now."""
    if timeline.count("d2h_copies", op):
        sites.drains(op)
    synchronize(op)


def wait_for_all() -> None:
    if timeline.stepping and kernel.on_main_thread() and not timeline.unread_copies:
        sites.drains("synchronize")
    synchronize("synchronize")


def stalled() -> bool:
    return bool(_queue)


def _drain() -> None:
    while _queue and not (isinstance(_queue[0], ExternalEvent) and not _queue[0].signalled):
        entry = _queue.popleft()
        if not isinstance(entry, ExternalEvent):
            entry()
    if not _queue:
        _drained.notify(None)


class Event:
    npu_event = cuda_event = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._done_ns = 0

    def record(self, stream: Any = None) -> None:
        self._done_ns = max(timeline.busy_until_ns, timeline.now_ns())

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        timeline.settle(self._done_ns)
        timeline.count("syncs", "Event.synchronize")

    def query(self) -> bool:
        timeline.settle()
        if self._done_ns > kernel.now_ns:
            kernel.sleep(10e-6)  # so that a loop around it ends
        return self._done_ns <= kernel.now_ns

    def elapsed_time(self, end: Self) -> float:
        return (end._done_ns - self._done_ns) / 1e6


class ExternalEvent:
    """Holds a replay until the host has updated the next task's parameters."""

    signalled = False

    def wait(self, stream: Any = None) -> None:
        if _own.recordings:
            _own.recordings[-1].append(self)

    def record(self, stream: Any = None) -> None:
        if not warming_up:
            self.signalled = True
            _drain()

    def reset(self, stream: Any = None) -> None:
        launch(lambda: setattr(self, "signalled", False))


class Stream:
    npu_stream = cuda_stream = stream_id = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.device = memory.device()

    def wait_stream(self, stream: Any) -> None:
        pass

    def wait_event(self, event: Any) -> None:
        pass

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def synchronize(self) -> None:
        wait_for_all()

    def query(self) -> bool:
        return self.record_event().query()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass


class NPUGraph:
    def __init__(self) -> None:
        self._launches: list[Launch | ExternalEvent] = []

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        global _capturing
        _capturing, self._launches = True, []
        _own.recordings.append(self._launches)

    def capture_end(self) -> None:
        global _capturing
        _capturing = False
        _own.recordings.pop()

    def replay(self) -> None:
        if not warming_up:
            timeline.count("device_ops", "graph replay")
            _own.replays = True
            _queue.extend(self._launches)
            _drain()

    def reset(self) -> None:
        self._launches = []

    def pool(self) -> tuple[int, int]:
        return 0, 1


@contextmanager
def graph(npu_graph: NPUGraph, pool: Any = None, stream: Any = None, **options: Any) -> Iterator[None]:
    if options.get("auto_dispatch_capture"):
        gap("graph capture with auto_dispatch_capture")
    npu_graph.capture_begin(pool=pool)
    try:
        yield
    finally:
        npu_graph.capture_end()


def is_current_stream_capturing() -> bool:
    return _capturing


class TaskGroup:
    """The launches of a graph whose parameters the host replaces before each replay."""

    def __init__(self, launches: list[Any]) -> None:
        self.launches = launches

    def __call__(self) -> None:
        for action in self.launches:
            action()


def graph_task_group_begin(stream: Any) -> None:
    _own.recordings.append([])


def graph_task_group_end(stream: Any) -> TaskGroup:
    handle = TaskGroup(_own.recordings.pop())
    launch(handle)
    return handle


def graph_task_update_begin(stream: Any, handle: TaskGroup) -> None:
    timeline.count("device_ops", "graph task update")
    handle.launches = []
    _own.recordings.append(handle.launches)


def graph_task_update_end(stream: Any) -> None:
    _own.recordings.pop()
