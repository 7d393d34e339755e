"""This is the virtual `threading`."""

import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import greenlet

from ascendsim.guest.eventloop import loop, thread_switches
from ascendsim.guest.instrument import attribution, imports
from ascendsim.guest.instrument.attribution import emulated, pass_on
from ascendsim.guest.shims.stdlib.time import monotonic
from ascendsim.protocol.vector_clocks import NOTHING, joined


def _wait_until(condition: Callable[[], Any], wait: Callable[[float | None], bool], timeout: float | None) -> Any:
    deadline = None if timeout is None else monotonic() + timeout
    while not condition() and wait(None if deadline is None else deadline - monotonic()):
        pass
    return condition()


class Semaphore:
    """This stands in for `threading.Semaphore`. It also carries a vector clock, for the race detector."""

    _clock = NOTHING  # Whoever acquires it knows all that was known to those who released it.

    def __init__(self, value: int = 1) -> None:
        self._value, self._waiters = value, loop.WaitQueue()

    def acquire(self, blocking: bool = True, timeout: float | None = None) -> bool:
        thread_switches.maybe()
        if not self._value:
            forever = timeout is None or timeout < 0
            if not blocking or not _wait_until(lambda: self._value, self._waiters.wait, None if forever else timeout):
                return False
        self._value -= 1
        loop.thread_state().learn(self._clock)
        return True

    def release(self, n: int = 1) -> None:
        self._value += n
        if self._passes_knowledge_on():
            self._clock = joined(loop.thread_state().clock, self._clock)
        self._waiters.notify(n)

    def _passes_knowledge_on(self) -> bool:
        return True

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *error: object) -> None:
        self.release()
        thread_switches.maybe()


class BoundedSemaphore(Semaphore):
    """This virtual semaphore refuses to be released above its initial value."""

    def __init__(self, value: int = 1) -> None:
        super().__init__(value)
        self._limit = value

    def release(self, n: int = 1) -> None:
        if self._value + n > self._limit:
            raise emulated(ValueError("Semaphore released too many times"))
        super().release(n)


class Lock(Semaphore):
    """This stands in for `threading.Lock`. For the race detector, it passes on what a background thread knows.

    A background thread hands its results over under a lock. The main thread hands work over with a queue, an event or a
    condition. Whether another thread happens to take a lock after the main thread is an accident, so that orders
    nothing.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_a_signal = False

    def _passes_knowledge_on(self) -> bool:
        return self.is_a_signal or not loop.on_main_thread()

    def release(self, n: int = 1) -> None:
        if self._value:
            raise emulated(RuntimeError("release unlocked lock"))
        super().release()

    def locked(self) -> bool:
        return not self._value

    def _at_fork_reinit(self) -> None:
        self._value = 1

    def _held(self) -> int:
        """Return how many times this thread has acquired the lock."""
        return int(self.locked())


class RLock(Lock):
    """This is a virtual lock that its owner may acquire again."""

    _owner: object = None
    _depth = 0

    def acquire(self, blocking: bool = True, timeout: float | None = None) -> bool:
        if not self._held():
            if not super().acquire(blocking, timeout):
                return False
            self._owner = greenlet.getcurrent()
        self._depth += 1
        return True

    def release(self, n: int = 1) -> None:
        if not self._held():
            raise emulated(RuntimeError("cannot release un-acquired lock"))
        self._depth -= 1
        if not self._depth:
            self._owner = None
            super().release()

    def _held(self) -> int:
        return self._depth if self._owner is greenlet.getcurrent() else 0


class Condition:
    """This stands in for `threading.Condition`. It waits in virtual time."""

    def __init__(self, lock: Lock | None = None) -> None:
        self._lock, self._waiters = lock or RLock(), loop.WaitQueue()
        # A queue's items carry their own clocks.
        self._lock.is_a_signal = sys._getframe(1).f_globals["__name__"] != "queue"
        self.acquire, self.release = self._lock.acquire, self._lock.release

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *error: object) -> None:
        self.release()
        thread_switches.maybe()

    def wait(self, timeout: float | None = None) -> bool:
        depth = self._lock._held()
        if not depth:
            raise emulated(RuntimeError("cannot wait on un-acquired lock"))
        for _ in range(depth):
            self.release()
        notified = self._waiters.wait(timeout)
        for _ in range(depth):
            self.acquire()
        return notified

    def wait_for(self, predicate: Callable[[], Any], timeout: float | None = None) -> Any:
        return _wait_until(predicate, self.wait, timeout)

    def notify(self, n: int | None = 1) -> None:
        if not self._lock._held():
            raise emulated(RuntimeError("cannot notify on un-acquired lock"))
        self._waiters.notify(n)

    def notify_all(self) -> None:
        self.notify(None)


class Event:
    """This stands in for `threading.Event`. It also carries a vector clock, for the race detector."""

    _clock = NOTHING

    def __init__(self) -> None:
        self._flag, self._waiters = False, loop.WaitQueue()

    def is_set(self) -> bool:
        if self._flag:
            loop.thread_state().learn(self._clock)
        return self._flag

    def set(self) -> None:
        self._flag, self._clock = True, joined(loop.thread_state().clock, self._clock)
        self._waiters.notify(None)
        thread_switches.maybe()

    def clear(self) -> None:
        self._flag = False

    def wait(self, timeout: float | None = None) -> bool:
        if was_set := self._flag or self._waiters.wait(timeout):
            loop.thread_state().learn(self._clock)
        return was_set


class Thread:
    """This stands in for `threading.Thread`. It runs as a greenlet, on virtual time."""

    _numbers = itertools.count(1)

    def __init__(
        self,
        group: None = None,
        target: Callable[..., Any] | None = None,
        name: str | None = None,
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        daemon: bool | None = None,
    ) -> None:
        self._target, self._args, self._kwargs = target, args, kwargs or {}
        self.name = name or f"Thread-{next(self._numbers)} ({getattr(target, '__name__', type(self).__name__)})"
        self.daemon = bool(daemon)
        self.ident: int | None = None
        self.native_id: int | None = None
        self.__finished = Event()

    def run(self) -> None:
        if self._target:
            pass_on(self._target, *self._args, **self._kwargs)

    def start(self) -> None:
        if self.ident is not None:
            raise emulated(RuntimeError("threads can only be started once"))
        self.ident = self.native_id = loop.SimThread(self.__bootstrap, self.name, self).ident
        if loop.current():
            loop.sleep(0)  # the real one also waits until the thread runs

    def is_alive(self) -> bool:
        return self.ident is not None and not self.__finished.is_set()

    def join(self, timeout: float | None = None) -> None:
        if self.ident is None or self is current_thread():
            raise emulated(RuntimeError("cannot join a thread that is not started, or is the current one"))
        self.__finished.wait(timeout)

    def __bootstrap(self) -> None:
        try:
            self.run()
        except (SystemExit, greenlet.GreenletExit):
            pass
        except BaseException as error:
            attribution.report(error, fatal=False)
        self.__finished.set()


class Timer(Thread):
    """This virtual thread calls a function after a delay, unless it is cancelled first."""

    def __init__(
        self, interval: float, function: Callable[..., Any], args: Any = None, kwargs: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(target=function, args=args or (), kwargs=kwargs)
        self.interval, self.finished = interval, Event()

    def cancel(self) -> None:
        self.finished.set()

    def run(self) -> None:
        if not self.finished.wait(self.interval):
            super().run()
        self.finished.set()


class Local:
    """This stands in for `threading.local`.

    Each simulated thread has its own `__dict__`, and a subclass's `__init__` runs once in each.
    """

    __slots__ = ("__dict__", "__weakref__", "_arguments", "_dicts")

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = object.__new__(cls)
        dicts = weakref.WeakKeyDictionary({greenlet.getcurrent(): object.__getattribute__(self, "__dict__")})
        object.__setattr__(self, "_dicts", dicts)
        object.__setattr__(self, "_arguments", (args, kwargs))
        return self

    def __getattribute__(self, name: str) -> Any:
        return pass_on(object.__getattribute__, _switch_dict(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(_switch_dict(self), name, value)

    def __delattr__(self, name: str) -> None:
        pass_on(object.__delattr__, _switch_dict(self), name)


def _switch_dict(local: Local) -> Local:
    dicts, thread = object.__getattribute__(local, "_dicts"), greenlet.getcurrent()
    new = thread not in dicts
    object.__setattr__(local, "__dict__", dicts.setdefault(thread, {}))
    if new and type(local).__init__ is not object.__init__:
        args, kwargs = object.__getattribute__(local, "_arguments")
        type(local).__init__(local, *args, **kwargs)
    return local


def current_thread() -> Any:
    return getattr(loop.current(), "handle", None) or threading.main_thread()


def get_ident() -> int:
    return current_thread().ident if current_thread() is not threading.main_thread() else 1 << 30


def install() -> None:
    for_barrier = {"Condition": Condition, "Lock": Lock, "BrokenBarrierError": threading.BrokenBarrierError}
    imports.provide(
        threading,
        **{kind.__name__: kind for kind in (Lock, RLock, Semaphore, BoundedSemaphore, Condition, Event, Thread, Timer)},
        local=Local,
        Barrier=imports.one_function("Barrier", Path(threading.__file__), "threading", for_barrier),
        current_thread=current_thread,
        get_ident=get_ident,
        get_native_id=get_ident,
        enumerate=lambda: [thread.handle or threading.main_thread() for thread in loop.threads],
        _register_atexit=lambda function: None,
    )
