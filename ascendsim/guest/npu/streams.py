"""This module has torch_npu's streams, events and graphs.

Values are computed when a kernel is launched; only time is queued. So a race between a kernel and a transfer is
not seen. A graph records the launches that have a value to compute, and runs them again on replay.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from ascendsim.events import Collective
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.launch_queue import Gate, Launch

_updating = ExitStack()


class Event:
    npu_event = cuda_event = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._done_ns = 0

    def record(self, stream: Any = None) -> None:
        self._done_ns = max(npu.timeline.busy_until_ns, npu.timeline.now_ns())

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        npu.timeline.settle(self._done_ns)
        npu.timeline.count("syncs", "Event.synchronize")

    def query(self) -> bool:
        npu.timeline.settle()
        if self._done_ns > this_process().now_ns():
            this_process().sleep_ns(10_000)  # so that a loop around it ends
        return self._done_ns <= this_process().now_ns()

    def elapsed_time(self, end: Self) -> float:
        return (end._done_ns - self._done_ns) / 1e6


class ExternalEvent:
    """An external event holds a replay back until the host has updated the next task's parameters."""

    def __init__(self) -> None:
        self._gate = Gate()

    def wait(self, stream: Any = None) -> None:
        npu.queue.record_gate(self._gate)

    def record(self, stream: Any = None) -> None:
        if not npu.warming_up:
            self._gate.open = True
            npu.queue.drain()

    def reset(self, stream: Any = None) -> None:
        npu.queue.launch(lambda: setattr(self._gate, "open", False))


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
        npu.wait_for_all()

    def query(self) -> bool:
        return self.record_event().query()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass


class NPUGraph:
    def __init__(self) -> None:
        self._launches: list[Launch | Gate] = []
        self._collectives: list[Collective] = []

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        npu.capturing, self._launches = True, npu.queue.begin_recording()
        self._collectives, npu.collectives = npu.collectives, []

    def capture_end(self) -> None:
        npu.capturing = False
        self._collectives, npu.collectives = npu.collectives, self._collectives
        npu.queue.end_recording()

    def replay(self) -> None:
        npu.collectives += self._collectives
        if not npu.warming_up:
            npu.timeline.count("device_ops", "graph replay")
            npu.queue.replay(self._launches)

    def reset(self) -> None:
        self._launches = []

    def pool(self) -> tuple[int, int]:
        return 0, 1


@contextmanager
def graph(npu_graph: NPUGraph, pool: Any = None, stream: Any = None, **options: Any) -> Iterator[None]:
    if options.get("auto_dispatch_capture"):
        unsupported("graph capture with auto_dispatch_capture")
    npu_graph.capture_begin(pool=pool)
    try:
        yield
    finally:
        npu_graph.capture_end()


def is_current_stream_capturing() -> bool:
    return npu.capturing


class TaskGroup:
    """A task group holds those launches of a graph whose parameters the host replaces before each replay."""

    def __init__(self, launches: list[Any]) -> None:
        self.launches = launches

    def __call__(self) -> None:
        for action in self.launches:
            action()


def graph_task_group_begin(stream: Any) -> None:
    npu.queue.begin_recording()


def graph_task_group_end(stream: Any) -> TaskGroup:
    handle = TaskGroup(npu.queue.end_recording())
    npu.queue.launch(handle)
    return handle


def graph_task_update_begin(stream: Any, handle: TaskGroup) -> None:
    npu.timeline.count("device_ops", "graph task update")
    handle.launches = npu.queue.begin_recording()
    _updating.enter_context(npu.within("model"))  # The task is one of the model's ops.


def graph_task_update_end(stream: Any) -> None:
    _updating.close()
    npu.queue.end_recording()
