"""This module has torch_npu's streams, events and graphs.

Values are computed when a kernel is launched. Only its time and its place in the order are queued, and the module
`races` checks that no other order is possible. A graph records the launches that have a value to compute, and runs them
again on replay.
"""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from ascendsim.events import Collective, Memory, Touch
from ascendsim.guest.instrument.attribution import refuse_call
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu import call_sites, capture, memory, stream_state
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.launch_queue import Gate, Launch
from ascendsim.guest.npu.races import accesses
from ascendsim.guest.npu.races.detector import shadow_of
from ascendsim.guest.npu.stream_state import DEFAULT_STREAM, Mark, StreamState
from ascendsim.guest.npu.unwatched import unwatched
from ascendsim.protocol.messages import Launched

_POOL_STREAMS = 32  # torch_npu hands out the streams of its pool in turn.
_numbers = itertools.cycle(range(1, _POOL_STREAMS + 1))
_updating = ExitStack()
graphs: "weakref.WeakSet[NPUGraph]" = weakref.WeakSet()


def _state(stream: "Stream | None") -> StreamState:
    return stream.state if stream else stream_state.current()


class Event:
    """This stands for `torch.npu.Event`."""

    npu_event = cuda_event = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._mark = Mark()
        self._is_captured = False

    def record(self, stream: "Stream | None" = None) -> None:
        self._mark, self._is_captured = npu.mark(_state(stream)), _state(stream) is npu.captured_stream

    def wait(self, stream: "Stream | None" = None) -> None:
        _state(stream).wait_for(self._mark)

    def synchronize(self) -> None:
        if self._is_captured:
            npu.refuse_wait_in_capture("Event.synchronize")
        npu.wait_for(self._mark)
        npu.timeline.count("syncs", "Event.synchronize")

    def query(self) -> bool:
        npu.timeline.settle()
        if self._mark.done_ns > this_process().now_ns():
            this_process().sleep_ns(10_000)  # so that a loop around it ends
        if is_done := self._mark.done_ns <= this_process().now_ns():
            npu.races.host_has_waited(self._mark.clock)
        return is_done

    def elapsed_time(self, end: Self) -> float:
        return (end._mark.done_ns - self._mark.done_ns) / 1e6


class ExternalEvent:
    """An external event holds a replay back until the host has updated the next task's parameters."""

    def __init__(self) -> None:
        self._gate = Gate()

    def wait(self, stream: Any = None) -> None:
        npu.queue.record_gate(self._gate)

    @unwatched
    def record(self, stream: Any = None) -> None:
        if not npu.warming_up:
            self._gate.open = True
            npu.replay_stream.wait_for(Mark(clock=npu.mark(_state(stream)).clock))
            with _on(npu.replay_stream):
                npu.queue.drain()

    def reset(self, stream: Any = None) -> None:
        npu.queue.launch(lambda: setattr(self._gate, "open", False))


class Stream:
    """This stands for `torch.npu.Stream`."""

    def __init__(self, *args: Any, state: StreamState | None = None, **kwargs: Any) -> None:
        if state is None and (number := next(_numbers)) == len(npu.streams):
            npu.streams.append(StreamState(number))
        self.state, self.device = state or npu.streams[number], memory.device()
        self.npu_stream = self.cuda_stream = self.stream_id = self.state.number
        self._entered: list[StreamState] = []

    def wait_stream(self, stream: "Stream") -> None:
        self.state.wait_for(npu.mark(stream.state))

    def wait_event(self, event: Event | ExternalEvent) -> None:
        event.wait(self)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        npu.wait_for_streams([self.state])

    def query(self) -> bool:
        return self.record_event().query()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self.state is other.state

    def __hash__(self) -> int:
        return self.state.number

    def __enter__(self) -> Self:
        self._entered.append(stream_state.current())
        set_stream(self)
        return self

    def __exit__(self, *error: object) -> None:
        this_process().thread_state().stream = self._entered.pop()


def current_stream(device: Any = None) -> Stream:
    return Stream(state=stream_state.current())


def default_stream(device: Any = None) -> Stream:
    return Stream(state=DEFAULT_STREAM)


def set_stream(stream: Stream | None) -> None:
    this_process().thread_state().stream = _state(stream)


class stream:
    """This context makes a stream the current one. With None, it does nothing."""

    def __init__(self, stream: Stream | None) -> None:
        self._stream, self._exits = stream, ExitStack()

    def __enter__(self) -> None:
        self._exits.enter_context(_on(_state(self._stream)))

    def __exit__(self, *error: object) -> None:
        self._exits.close()


@contextmanager
def _on(state: StreamState) -> Iterator[None]:
    thread = this_process().thread_state()
    before, thread.stream = thread.stream, state
    try:
        yield
    finally:
        thread.stream = before


def record_stream(tensor: Any, stream: Stream) -> None:
    if store := memory.backing(tensor):
        shadow = shadow_of(store)
        shadow.recorded = (*{*shadow.recorded, stream.state.number},)


class NPUGraph:
    """This stands for `torch.npu.NPUGraph`. It records launches, and runs them again at each replay."""

    def __init__(self) -> None:
        self._launches: list[Launch | Gate] = []
        self._collectives: list[Collective] = []
        self._captured: accesses.Captured = {}
        self.addresses: set[int] = set()  # Its kernels use the storages that begin here.
        self.on_replay: Callable[[], None] | None = None  # This is called once.

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        capture.check_task_queue()
        if stream_state.current() is DEFAULT_STREAM:
            refuse_call("torch_npu captures no graph on the default stream")
        npu.captured_stream = stream_state.current()
        npu.capturing, self._launches = True, npu.queue.begin_recording()
        self._collectives, npu.collectives = npu.collectives, []
        npu.allocator.in_graph_pool = True
        npu.add_graphs(1)
        self.on_replay = None
        graphs.add(self)

    def capture_end(self) -> None:
        npu.captured_stream = None
        npu.capturing, self._captured = False, accesses.take_captured()
        self.addresses = accesses.addresses_in_graph.copy()
        accesses.addresses_in_graph.clear()
        self._collectives, npu.collectives = npu.collectives, self._collectives
        npu.allocator.in_graph_pool = False
        npu.queue.end_recording()

    @unwatched
    def replay(self) -> None:
        npu.collectives += self._collectives
        accesses.replay(self._captured)
        if not npu.warming_up:
            if self.on_replay:
                self.on_replay()
                self.on_replay = None
            npu.timeline.count_graph_call("graph replay")
            npu.replay_stream = stream_state.current()
            npu.queue.replay(self._launches)

    def super_kernel_optimize(self, *args: Any, **options: Any) -> None:
        """Leave the graph as it is, because fused kernels touch the same memory in the same order."""

    def reset(self) -> None:
        self._launches = []

    def pool(self) -> tuple[int, int]:
        return 0, 1


@contextmanager
def graph(npu_graph: NPUGraph, pool: Any = None, stream: Any = None, **options: Any) -> Iterator[None]:
    if options.get("auto_dispatch_capture"):
        unsupported("graph capture with auto_dispatch_capture")
    with _on(stream.state if stream else _capture_stream()):
        npu_graph.capture_begin(pool=pool)
        try:
            yield
        finally:
            npu_graph.capture_end()


@functools.cache
def _capture_stream() -> StreamState:
    return Stream().state


def is_current_stream_capturing() -> bool:
    return npu.capturing


class TaskGroup:
    """A task group holds those launches of a graph whose parameters the host replaces before each replay."""

    def __init__(self, launches: list[Any]) -> None:
        self.launches = launches
        self.last_run: Launched | None = None

    def __call__(self) -> None:
        self.last_run = accesses.last_replay()
        for action in self.launches:
            action()


def graph_task_group_begin(stream: Any) -> None:
    npu.queue.begin_recording()


def graph_task_group_end(stream: Any) -> TaskGroup:
    handle = TaskGroup(npu.queue.end_recording())
    npu.queue.launch(handle)
    return handle


def graph_task_update_begin(stream: Any, handle: TaskGroup) -> None:
    npu.timeline.count_graph_call("graph task update")
    if (replay := handle.last_run) and not npu.warming_up and not replay.is_before(npu.mark(_state(stream)).clock):
        update = Touch("an update of a graph's task", True, call_sites.where())
        npu.races.report(
            "graph-update", Touch(replay.what, False, replay.where), update, Memory("the task's parameters")
        )
    handle.launches = npu.queue.begin_recording()
    _updating.enter_context(npu.within("model"))  # The task is one of the model's ops.


def graph_task_update_end(stream: Any) -> None:
    _updating.close()
    npu.queue.end_recording()
