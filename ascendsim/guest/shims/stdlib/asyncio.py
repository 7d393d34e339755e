"""The virtual `asyncio` is the standard library's own loop, with a selector that waits in virtual time."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from ascendsim.guest.eventloop.loop import SimThread, WaitQueue, thread_state
from ascendsim.guest.instrument import attribution, imports
from ascendsim.guest.shims.stdlib.time import monotonic
from ascendsim.protocol.vector_clocks import NOTHING, joined


class Loop(asyncio.BaseEventLoop):
    """This is asyncio's event loop on virtual time.

    Simulated threads share one OS thread, so they also share asyncio's record of the running loop. A `SimThread`
    therefore sets its loop aside while it waits.
    """

    _ready: Any
    _clock = NOTHING  # This is known to the threads that have given the loop something to do.

    def __init__(self) -> None:
        super().__init__()
        self._selector, self._woken = self, WaitQueue()
        self._clock_resolution = 1e-6  # or rounding could keep a timer for ever just ahead

    def time(self) -> float:
        return monotonic()

    def select(self, timeout: float | None) -> list[Any]:
        if timeout != 0:
            self._woken.wait(timeout)
        thread_state().learn(self._clock)
        return []

    def add_signal_handler(self, *args: Any) -> None:  # type: ignore[override]
        """Do nothing, because a simulated process gets no signals."""

    def _process_events(self, events: list[Any]) -> None:
        pass

    def _write_to_self(self) -> None:
        self._clock = joined(self._clock, thread_state().clock)
        self._woken.notify()

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        return (
            in_thread(lambda: func(*args), self)
            if executor is None
            else _wrapped(executor.submit(func, *args), loop=self)
        )

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        if error := context.get("exception"):
            attribution.report(error, fatal=False)


def _settle(future: "asyncio.Future[Any]", outcome: Callable[[], Any]) -> None:
    try:
        result, setter = outcome(), future.set_result
    except Exception as error:
        result, setter = error, future.set_exception
    future.get_loop().call_soon_threadsafe(lambda: future.done() or setter(result))


def in_thread(job: Callable[[], Any], loop: asyncio.AbstractEventLoop | None = None) -> "asyncio.Future[Any]":
    future = (loop or asyncio.get_running_loop()).create_future()
    SimThread(lambda: _settle(future, job), "asyncio")
    return future


def _wrapped(source: Any, *, loop: asyncio.AbstractEventLoop | None = None) -> "asyncio.Future[Any]":
    if asyncio.isfuture(source):
        return source
    future = (loop or asyncio.get_running_loop()).create_future()
    source.add_done_callback(lambda done: _settle(future, done.result))
    return future


def _run_threadsafe(coroutine: Coroutine[Any, Any, Any], loop: asyncio.AbstractEventLoop) -> Any:
    future: Future[Any] = imports.virtual("concurrent.futures").Future()

    async def relay() -> None:
        try:
            future.set_result(await coroutine)
        except Exception as error:
            future.set_exception(error)

    loop.call_soon_threadsafe(loop.create_task, relay())
    return future


def run(main: Coroutine[Any, Any, Any], *, debug: bool | None = None) -> Any:
    return Loop().run_until_complete(main)


def install() -> None:
    imports.provide(
        asyncio, new_event_loop=Loop, run=run, run_coroutine_threadsafe=_run_threadsafe, wrap_future=_wrapped
    )
