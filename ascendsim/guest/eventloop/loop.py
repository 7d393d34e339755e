"""The event loop of a simulated process has a clock, a heap of timers, and threads that are greenlets.

Each process has one event loop, so its state is in module globals. A thread runs until it waits; nothing preempts it.
"""

import asyncio
import heapq
import itertools
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Concatenate, NoReturn, overload

import greenlet

from ascendsim.events import SECOND, Event, EventKind, Fields, to_ns
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import OutsideThreadError, StateGuard, ThreadState
from ascendsim.protocol import services
from ascendsim.protocol.commands import Arguments, Delivery, Handlers, Result
from ascendsim.protocol.messages import Turn
from ascendsim.protocol.vector_clocks import Stamped, VectorClock

# A thread that polls without ever sleeping would stop the clock, so its polls cost more and more time.
_FREE_SWITCHES = 2000

now_ns = 0
turns = switches = 0
threads: list["SimThread"] = []
log: list[tuple[int, str]] = []
deliveries = Handlers()  # These run between threads, and must not wait.

_while_suspended: StateGuard = nullcontext
_hub = greenlet.getcurrent()
_horizon_ns = 0
_timers: list["Timer"] = []
_requests: list[tuple[int | None, str, tuple[Any, ...]]] = []
_observations: list[Event] = []
_callers: dict[int, "SimThread"] = {}
_left_behind: list["SimThread"] = []  # A greenlet that is freed would run its `finally` blocks.
_sequence = itertools.count(1)
_between_threads = ThreadState()

Request = Callable[Concatenate[Any, Any, Arguments], Result]  # This is a method of `protocol/services.py`.
Timer = list[Any]  # time, sequence number, and the thread, or None once cancelled


class SimThread(greenlet.greenlet):
    """A simulated thread is a greenlet. `handle` is its `threading.Thread`, if it has one."""

    def __init__(self, body: Callable[[], None], name: str, handle: Any = None) -> None:
        super().__init__(parent=_hub)
        self.body, self.name, self.handle, self.ident = body, name, handle, next(_sequence)
        self.answer: Any = None
        self.suspended_ns = now_ns
        self.started_at = locations.here() if handle else None
        self.state = ThreadState(self.ident, thread_state().clock)
        self._instant_ns, self._polls, self._charges = -1, 0, 0
        threads.append(self)
        self.wake()

    def run(self) -> None:
        try:
            self.body()
        finally:
            threads.remove(self)

    def wake(self, delay_ns: int = 0) -> Timer:
        """Let the thread go on after a delay. Return the timer, so that the caller can cancel it."""
        timer = [now_ns + delay_ns, next(_sequence), self]
        heapq.heappush(_timers, timer)
        return timer

    def suspend(self) -> None:
        """Give the CPU to the other threads, until a timer wakes this one."""
        loop = asyncio._get_running_loop()  # it is the OS thread's, and so shared
        asyncio._set_running_loop(None)
        self.suspended_ns = now_ns
        with _while_suspended():
            _hub.switch()
        asyncio._set_running_loop(loop)

    def charge_for_polling(self) -> None:
        """Let time pass if the thread has polled very often at this instant."""
        if self._instant_ns != now_ns:
            self._instant_ns, self._polls, self._charges = now_ns, 0, 0
        self._polls += 1
        if self._polls > _FREE_SWITCHES >> min(self._charges, 8):
            self.wake(min(1000 << self._charges, SECOND))
            self.suspend()
            self._instant_ns, self._polls, self._charges = now_ns, 0, min(self._charges + 1, 30)


def current() -> SimThread | None:
    thread = greenlet.getcurrent()
    return thread if isinstance(thread, SimThread) else None


def thread_state() -> ThreadState:
    return getattr(greenlet.getcurrent(), "state", _between_threads)


def stamped(message: bytes) -> bytes:
    """Add this thread's clock to a message, so that the receiver knows all that the sender knows."""
    if clock := thread_state().clock:
        message = Stamped(message)
        message.clock = clock
    return message


def received(message: bytes) -> bytes:
    """Learn the clock that a message carries, and return the plain message."""
    if isinstance(message, Stamped):
        thread_state().learn(message.clock)
        return bytes(message)
    return message


def tell_proxy() -> None:
    """Give the proxy this thread's clock. It goes on with each request that the proxy sends."""
    if clock := thread_state().clock:
        post(services.Processes.tell_proxy, clock)


def _waiter() -> SimThread:
    thread = current()
    if thread is None:
        raise OutsideThreadError("a wait at import time, or in a finalizer between threads")
    thread.charge_for_polling()
    return thread


def sleep(seconds: float) -> None:
    sleep_ns(to_ns(seconds))


def sleep_ns(delay_ns: int) -> None:
    thread = _waiter()
    thread.wake(max(delay_ns, 0))
    thread.suspend()


def park() -> NoReturn:
    """Stop this thread for ever. An exception would not stop it, because the target catches exceptions and goes on."""
    thread = _waiter()
    while True:
        thread.suspend()


class WaitQueue:
    """Threads wait in this queue until another thread notifies them. Locks and conditions are built on it."""

    def __init__(self) -> None:
        self._waiters: deque[tuple[SimThread, Timer | None]] = deque()

    def wait(self, timeout_s: float | None = None) -> bool:
        """Wait for a notification. Return False on a time-out."""
        thread = current() or _waiter()
        waiter = thread, None if timeout_s is None else thread.wake(max(to_ns(timeout_s), 0))
        self._waiters.append(waiter)
        thread.suspend()
        if waiter not in self._waiters:
            return True
        self._waiters.remove(waiter)
        thread.charge_for_polling()
        return False

    def notify(self, count: int | None = 1) -> None:
        for _ in range(len(self._waiters) if count is None else min(count, len(self._waiters))):
            thread, timer = self._waiters.popleft()
            if timer:
                timer[2] = None
            thread.wake()


def post(request: Request[Arguments, object], *arguments: Arguments.args, **_: Arguments.kwargs) -> None:
    """Ask the coordinator to do something now, and go on without its answer."""
    _send(None, request.__qualname__, arguments)


@overload
def call(
    request: Request[Arguments, services.Later[Result]], *arguments: Arguments.args, **_: Arguments.kwargs
) -> Result: ...
@overload
def call(request: Request[Arguments, Result], *arguments: Arguments.args, **_: Arguments.kwargs) -> Result: ...
def call(request: Callable[..., Any], *arguments: Any, **_: Any) -> Any:
    """Ask the coordinator to do something, and let this thread wait for the answer."""
    thread, ticket = _waiter(), next(_sequence)
    _callers[ticket] = thread
    _send(ticket, request.__qualname__, arguments)
    thread.suspend()
    answer, thread.answer = thread.answer, None
    return answer


def _send(ticket: int | None, operation: str, arguments: tuple[Any, ...]) -> None:
    """Queue a request. Its effect may reach this process, so this process's clock stops here."""
    global _horizon_ns
    _horizon_ns = now_ns
    _requests.append((ticket, operation, arguments))


def emit(kind: EventKind[Fields], /, *fields: Fields.args, **named: Fields.kwargs) -> None:
    post(services.Processes.emit, kind(now_ns, *fields, **named))


def record(event: Event) -> None:
    """Record an event. Unlike `emit`, this does not end the turn, so a run is the same with and without it."""
    _observations.append(event)


def timeout_ns(seconds: float | None) -> int | None:
    return None if seconds is None else max(to_ns(seconds), 0)


def run_turn(time_ns: int, horizon_ns: int, inbox: list[tuple[Any, ...]]) -> Turn:
    """Read the inbox, and run the threads that are due before the horizon."""
    global now_ns, turns, switches, _horizon_ns
    assert time_ns >= now_ns, "this process ran past an event that was meant for it"
    now_ns, _horizon_ns = time_ns, horizon_ns
    turns += 1
    for message in inbox:
        deliveries.handle(*message)
    while _timers:
        due_ns, _, thread = _timers[0]
        if thread is not None and due_ns > now_ns and due_ns >= _horizon_ns:
            break
        heapq.heappop(_timers)
        if thread is not None:
            now_ns = max(now_ns, due_ns)
            switches += 1
            thread.switch()
    turn = Turn(now_ns, _timers[0][0] if _timers else None, _requests[:], log[:], _observations[:])
    _observations.clear()
    _requests.clear()
    log.clear()
    return turn


def _reply(ticket: int, answer: Any) -> None:
    thread = _callers.pop(ticket)
    thread.answer = answer
    thread.wake()


def go_on_alone(ident: int) -> None:
    """Let only this thread go on, as after a fork. The call in which it waits answers 0."""
    [thread] = (each for each in threads if each.ident == ident)
    _left_behind.extend(threads)
    threads[:] = [thread]
    _timers.clear()
    _callers.clear()
    thread.answer = 0
    thread.wake()


def on_main_thread() -> bool:
    return bool(threads) and current() is threads[0]


def on_thread_switch(guard: StateGuard) -> None:
    global _while_suspended
    _while_suspended = guard


def _learn(clock: VectorClock) -> None:
    if threads:
        threads[0].state.learn(clock)


deliveries.add(Delivery.reply, _reply)
deliveries.add(Delivery.learn, _learn)
