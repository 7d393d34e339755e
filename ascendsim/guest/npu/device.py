"""The device object holds all the state of one process's NPU."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal

from ascendsim.events import Collective
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.npu import capture, stream_state
from ascendsim.guest.npu.allocator import Allocator
from ascendsim.guest.npu.launch_queue import LaunchQueue
from ascendsim.guest.npu.races.detector import Races
from ascendsim.guest.npu.stream_state import DEFAULT_STREAM, Mark, StreamState
from ascendsim.guest.npu.timeline import Timeline
from ascendsim.protocol.vector_clocks import joined

Scope = Literal["runner", "drafter", "model"]


class Device:
    """This is the virtual NPU of one process."""

    def __init__(self) -> None:
        self.index = 0  # This counts among the devices that the process can see.
        self.allocator, self.queue, self.timeline = Allocator(), LaunchQueue(), Timeline()
        self.races = Races()
        self.allocator.on_free = self.races.freed
        self.streams = [DEFAULT_STREAM]
        self.replay_stream = DEFAULT_STREAM  # The last graph was replayed on this one.
        self.warming_up = False  # Start-up runs dummy batches, whose results nobody reads.
        self.capturing = self.loading_weights = False
        self.captured_stream: StreamState | None = None  # The main thread captures this one, for a graph or a piece.
        self.has_bypassed_compiler = False
        self.in_kernel = False  # The Python that runs now is a Triton kernel's source.
        self.idling = False  # This dummy batch keeps a rank in step with the other data-parallel ranks.
        self.around_kernel: Callable[[str], AbstractContextManager[Any]] = nullcontext  # It gets the kernel's name.
        self.on_argmax: Callable[[Any, int], None] = lambda indices, choices: None
        self.on_host_read: Callable[[Any], None] = lambda tensor: None  # The host gets this tensor's values.
        self.on_copy: Callable[[Any, Any], None] | None = None  # It gets each copy's destination and source.
        self.on_overrun: Callable[[str, int, int], None] | None = None  # It gets a kernel, a size and an excess.
        self.has_made_up_values = False  # Some tensor has had values that a real device would not have computed.
        self.held_by_others: Callable[[int], int] = lambda device: 0  # Other instances hold so many of its bytes.
        self.rotated: list[Any] | None = None  # The ops of this forward pass have rotated by these positions.
        self.on_cache_use: Callable[[list[Any], bool], None] = lambda caches, may_write: None
        self.on_cache_op: Callable[[], None] = lambda: None  # An op whose effect we do not know has got a KV cache.
        self.on_cache_kernel: Callable[[str, dict[Any, Any]], None] = lambda op, arguments: None
        self.collectives: list[Collective] = []  # These were issued since the worker last reported them.
        self.context_bytes = 380 << 20  # Real logs show that a worker lacks about so much before it loads anything.
        self.hccl_buffers: dict[str, int] = {}  # Each communicator that was used holds so many bytes.
        self.graphs = 0  # So many were captured.
        self.graph_pool_bytes = self.bytes_per_graph = 0  # The graphs share a pool, and the driver holds their tasks.
        self._scope: Scope = "runner"
        self.drafting = False  # This also holds inside the drafter's model.

    @property
    def used_bytes(self) -> int:
        in_torch = self.allocator.allocated_bytes + self.allocator.stranded_bytes
        return in_torch + self.graph_bytes + self.context_bytes + sum(self.hccl_buffers.values())

    @property
    def reserved_bytes(self) -> int:
        """Return what torch has taken from the device."""
        pool_bytes = self.graph_pool_bytes if self.graphs else 0
        return self.allocator.allocated_bytes + self.allocator.stranded_bytes + pool_bytes

    @property
    def graph_bytes(self) -> int:
        return self.graph_pool_bytes + self.graphs * self.bytes_per_graph if self.graphs else 0

    def add_graphs(self, count: int) -> None:
        self.graphs += count
        self.allocator.on_growth()

    @property
    def scope(self) -> Scope:
        """Return whose code runs. Only the ops of the runner and its connector move KV. Elsewhere the ledger does."""
        return self._scope if self._scope == "runner" or this_process().on_main_thread() else "runner"

    @property
    def watches_launches(self) -> bool:
        """Return whether a launch can race. An idle rank's dummy batch shares the input buffers of the real steps."""
        return self.races.is_on and (not self.warming_up or (self.idling and self.scope != "model"))

    @contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        before = self._scope, self.drafting
        self._scope, self.drafting = scope, self.drafting or scope == "drafter"
        try:
            yield
        finally:
            self._scope, self.drafting = before

    @contextmanager
    def warm_up(self, *, idling: bool = False) -> Iterator[None]:
        self.idling = idling
        stepping, self.timeline.stepping, self.warming_up = self.timeline.stepping, False, True
        yield
        self.timeline.stepping, self.warming_up, self.idling = stepping, False, False

    def mark(self, stream: StreamState | None = None) -> Mark:
        return (stream or stream_state.current()).mark(self.timeline.now_ns())

    def wait_for(self, mark: Mark) -> None:
        """Let this thread wait until the device has reached the mark."""
        self.timeline.settle(mark.done_ns)
        self.races.host_has_waited(mark.clock)

    def synchronize(self, op: str, streams: Sequence[StreamState] = (), *, counted: bool = True) -> None:
        """Let this thread wait for some streams. By default, that is the current one."""
        streams = streams or [stream_state.current()]
        if self.captured_stream in streams:
            self.refuse_wait_in_capture(op)
        if not self.warming_up and self.replay_stream in streams:
            self.queue.wait_until_drained()  # As on hardware, a replay waits for its parameters.
        marks = [stream.mark(0) for stream in streams]
        self.wait_for(Mark(max(mark.done_ns for mark in marks), functools.reduce(joined, (m.clock for m in marks))))
        if counted:
            self.timeline.count("syncs", op)
        if this_process().on_main_thread():
            self.timeline.unread_copies = 0

    def refuse_wait_in_capture(self, op: str) -> None:
        if self.captured_stream and this_process().on_main_thread():
            capture.refuse_wait(op)

    def read_back(self, op: str) -> None:
        """Wait for the current stream, because the host needs one of its values now."""
        self.refuse_wait_in_capture(op)
        if self.timeline.count("d2h_copies", op):
            self.timeline.call_sites.drains(op)
        self.synchronize(op)

    def wait_for_streams(self, streams: Sequence[StreamState]) -> None:
        is_in_step = self.timeline.stepping and this_process().on_main_thread()
        if is_in_step and DEFAULT_STREAM in streams and not self.timeline.unread_copies:
            self.timeline.call_sites.drains("synchronize")
        self.synchronize("synchronize", streams)
        if not this_process().on_main_thread() and DEFAULT_STREAM not in streams:
            for stream in streams:
                self.races.publish(stream)


npu = Device()  # A process uses one device, as each of vLLM's workers does.
