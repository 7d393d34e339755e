"""The process context tells shared code which process it runs in, and how to report and wait there.

The simulator's event loop installs one context, and the probe of a real backend installs another.
"""

import re
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Protocol

from ascendsim.events import Event, EventKind, Fields, Stack
from ascendsim.protocol.messages import ProcessSpec, RunSpec
from ascendsim.protocol.vector_clocks import NOTHING, VectorClock, joined

StateGuard = Callable[[], AbstractContextManager[Any]]


class WaitQueue(Protocol):
    """Threads wait in this queue until another thread notifies them."""

    def wait(self) -> bool: ...

    def notify(self, count: int | None) -> None: ...


class ThreadState:
    """Each thread has its own current stream, and its own knowledge of which work is finished."""

    def __init__(self, number: int = 0, clock: VectorClock = NOTHING) -> None:
        self.number, self.clock = number, clock
        self.stream: Any = None  # None stands for the default stream.
        self.queued_by: Stack = ()  # This has put the item that the thread last took from a queue.

    def learn(self, clock: VectorClock) -> None:
        self.clock = joined(self.clock, clock)


class _RealThreadState(ThreadState, threading.local):
    """Each thread of the operating system sees a state of its own in this object."""


_real_thread = _RealThreadState()


class ProcessContext(Protocol):
    """A context knows the process's clock and threads, and where its events go."""

    spec: ProcessSpec

    def emit(self, kind: EventKind[Fields], /, *fields: Fields.args, **named: Fields.kwargs) -> None:
        """Report an event. `fields` are the event's fields after its time."""

    def record(self, event: Event) -> None:
        """Report an event to which nobody reacts, so that the process need not wait for the others."""

    def halt(self) -> NoReturn:
        """Stop this thread for ever."""

    def thread_name(self) -> str | None:
        """Return the name of this thread, or None if the code does not run in an instance yet."""

    def on_main_thread(self) -> bool: ...

    def thread_state(self) -> ThreadState: ...

    def now_ns(self) -> int: ...

    def sleep_ns(self, delay_ns: int) -> None: ...

    def wait_queue(self) -> WaitQueue: ...

    def on_thread_switch(self, guard: StateGuard) -> None:
        """Enter `guard` while a thread waits, if threads share what should be thread-local state."""

    def note_progress(self) -> None:
        """Tell the watchdog that this thread does useful work, and is not in an endless loop."""


class OutsideThreadError(Exception):
    """Code tried to wait in a place where ascendsim cannot let it wait."""


class _NoWaiting:
    """Nobody can notify this queue, so a wait in it is an error."""

    def wait(self) -> bool:
        raise OutsideThreadError("a wait for the device that only another thread could end")

    def notify(self, count: int | None) -> None:
        pass


class PlainProcess:
    """A plain process has real threads and the wall clock. It belongs to no instance, so it reports nothing."""

    spec: ProcessSpec

    def emit(self, kind: EventKind[Fields], /, *fields: Fields.args, **named: Fields.kwargs) -> None:
        self.record(kind(self.now_ns(), *fields, **named))

    def record(self, event: Event) -> None:
        pass

    def halt(self) -> NoReturn:
        while True:
            time.sleep(60)

    def thread_name(self) -> str | None:
        return None

    def on_main_thread(self) -> bool:
        return False

    def thread_state(self) -> ThreadState:
        return _real_thread

    def now_ns(self) -> int:
        return time.monotonic_ns()

    def sleep_ns(self, delay_ns: int) -> None:
        time.sleep(delay_ns / 1e9)

    def wait_queue(self) -> WaitQueue:
        return _NoWaiting()

    def on_thread_switch(self, guard: StateGuard) -> None:
        pass

    def note_progress(self) -> None:
        pass


_context: ProcessContext = PlainProcess()


def install(context: ProcessContext) -> None:
    global _context
    _context = context


def this_process() -> ProcessContext:
    return _context


def run_spec() -> RunSpec:
    return _context.spec.run


def child_name(parent: str, given: str) -> str:
    """Shorten vLLM's name for a process: EngineCore_DP0 becomes "engine0", and VllmWorker-1 becomes "worker1"."""
    name = re.sub(r"core|vllm|_dp|[-_ ]", "", given.lower())
    of_a_further_rank = parent[-1].isdecimal() and parent != "engine0"
    return f"{parent}.{name}" if of_a_further_rank else name
