"""The part of the simulator inside each process: a clock, a heap of timers, and threads that are greenlets.

There is one of each to a process, so they are module globals. A thread runs until it waits; nothing preempts it.
"""

import asyncio
import heapq
import itertools
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import greenlet

from ascendsim.events import SECOND, Event, to_ns
from ascendsim.guest import this
from ascendsim.guest.gaps import OutsideThreadError
from ascendsim.protocol import Turn

# A thread that polls without ever sleeping would stop the clock, so its polls are charged for, ever more dearly.
_FREE_SWITCHES = 2000

now_ns = 0
switches = 0
tasks: list["Task"] = []
log: list[tuple[int, str]] = []
handlers: dict[str, Callable[..., object]] = {}  # by kind of delivery. They run between threads, and must not wait
while_suspended: Callable[[], AbstractContextManager[Any]] = nullcontext

_hub = greenlet.getcurrent()
_horizon_ns = 0
_timers: list["Timer"] = []
_requests: list[tuple[int | None, str, tuple[Any, ...]]] = []
_observations: list[Event] = []
_callers: dict[int, "Task"] = {}
_sequence = itertools.count(1)

Timer = list[Any]  # time, sequence number, and the task, or None once cancelled


class Task(greenlet.greenlet):
    """A simulated thread."""

    def __init__(self, body: Callable[[], None], name: str, thread: Any = None) -> None:
        super().__init__(parent=_hub)
        self.body, self.name, self.thread, self.ident = body, name, thread, next(_sequence)
        self.answer: Any = None
        self._instant_ns, self._polls, self._charges = -1, 0, 0
        tasks.append(self)
        self.wake()

    def run(self) -> None:
        try:
            self.body()
        finally:
            tasks.remove(self)

    def wake(self, delay_ns: int = 0) -> Timer:
        timer = [now_ns + delay_ns, next(_sequence), self]
        heapq.heappush(_timers, timer)
        return timer

    def suspend(self) -> None:
        loop = asyncio._get_running_loop()  # it is the OS thread's, and so shared
        asyncio._set_running_loop(None)
        with while_suspended():
            _hub.switch()
        asyncio._set_running_loop(loop)

    def charge_for_polling(self) -> None:
        if self._instant_ns != now_ns:
            self._instant_ns, self._polls, self._charges = now_ns, 0, 0
        self._polls += 1
        if self._polls > _FREE_SWITCHES >> min(self._charges, 8):
            self.wake(min(1000 << self._charges, SECOND))
            self.suspend()
            self._instant_ns, self._polls, self._charges = now_ns, 0, min(self._charges + 1, 30)


def current() -> Task | None:
    task = greenlet.getcurrent()
    return task if isinstance(task, Task) else None


def _waiter() -> Task:
    task = current()
    if task is None:
        raise OutsideThreadError("a wait at import time, or in a finalizer between threads")
    task.charge_for_polling()
    return task


def sleep(seconds: float) -> None:
    sleep_ns(to_ns(seconds))


def sleep_ns(delay_ns: int) -> None:
    task = _waiter()
    task.wake(max(delay_ns, 0))
    task.suspend()


def park() -> NoReturn:
    """Stop this thread for good. An exception would not do: the target catches them and carries on."""
    task = _waiter()
    while True:
        task.suspend()


class WaitQueue:
    def __init__(self) -> None:
        self._waiters: deque[tuple[Task, Timer | None]] = deque()

    def wait(self, timeout_s: float | None = None) -> bool:
        """False on a time-out."""
        task = current() or _waiter()
        waiter = task, None if timeout_s is None else task.wake(max(to_ns(timeout_s), 0))
        self._waiters.append(waiter)
        task.suspend()
        if waiter not in self._waiters:
            return True
        self._waiters.remove(waiter)
        task.charge_for_polling()
        return False

    def notify(self, count: int | None = 1) -> None:
        for _ in range(len(self._waiters) if count is None else min(count, len(self._waiters))):
            task, timer = self._waiters.popleft()
            if timer:
                timer[2] = None
            task.wake()


def post(operation: str, *arguments: Any, ticket: int | None = None) -> None:
    """Ask the coordinator to do something now. That may affect us, so our clock stops here."""
    global _horizon_ns
    _horizon_ns = now_ns
    _requests.append((ticket, operation, arguments))


def call(operation: str, *arguments: Any) -> Any:
    """Like `post`, and this thread waits for the answer."""
    task, ticket = _waiter(), next(_sequence)
    _callers[ticket] = task
    post(operation, *arguments, ticket=ticket)
    task.suspend()
    answer, task.answer = task.answer, None
    return answer


def emit(kind: type[Event], *fields: Any) -> None:
    post("process.emit", kind(now_ns, *fields))


def record(observation: Event) -> None:
    """Unlike `emit`, this does not end the turn, so a run is the same with and without it."""
    _observations.append(observation)


def timeout_ns(seconds: float | None) -> int | None:
    return None if seconds is None else max(to_ns(seconds), 0)


def run_turn(time_ns: int, horizon_ns: int, inbox: list[tuple[Any, ...]]) -> Turn:
    global now_ns, switches, _horizon_ns
    assert time_ns >= now_ns, "this process ran past an event that was meant for it"
    now_ns, _horizon_ns = time_ns, horizon_ns
    for kind, *arguments in inbox:
        handlers[kind](*arguments)
    while _timers:
        due_ns, _, task = _timers[0]
        if task is not None and due_ns > now_ns and due_ns >= _horizon_ns:
            break
        heapq.heappop(_timers)
        if task is not None:
            now_ns = max(now_ns, due_ns)
            switches += 1
            task.switch()
    turn = Turn(now_ns, _timers[0][0] if _timers else None, _requests[:], log[:], _observations[:])
    _observations.clear()
    _requests.clear()
    log.clear()
    return turn


def _reply(ticket: int, answer: Any) -> None:
    task = _callers.pop(ticket)
    task.answer = answer
    task.wake()


def on_main_thread() -> bool:
    return bool(tasks) and current() is tasks[0]


def install() -> None:
    handlers["reply"] = _reply
    this.emit, this.halt, this.on_main_thread = emit, park, on_main_thread
    this.record = lambda kind, *fields: record(kind(now_ns, *fields))
    this.thread = lambda: task.name if (task := current()) else None
