"""This is the virtual `time`."""

import time

from ascendsim import mocks
from ascendsim.events import SECOND, to_ns
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import imports
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.user_mocks import mock_method

_UPTIME_NS = 1000 * SECOND  # code takes a time of 0 to mean "never"
_FREE_READS = 10_000
_reads = (0, 0)  # at which switch, and how many since


def monotonic_ns() -> int:
    global _reads
    switch, count = _reads
    _reads = loop.switches, count + 1 if switch == loop.switches else 0
    if count > _FREE_READS and switch == loop.switches and loop.current():
        loop.sleep(0.001)  # a loop that watches the clock must see it move
    return _UPTIME_NS + loop.now_ns


def monotonic() -> float:
    return monotonic_ns() / SECOND


def _time() -> float:
    elapsed_s = (monotonic_ns() - _UPTIME_NS) / SECOND
    if loop.current() is None:
        return mocks.SharedClock().time("", elapsed_s)
    return mock_method("clock", mocks.SharedClock, "time")(this_process().spec.instance, elapsed_s)


def _sleep(seconds: float) -> None:
    if seconds < 0:
        raise emulated(ValueError("sleep length must be non-negative"))
    loop.sleep(seconds)


def install() -> None:
    imports.provide(
        time,
        sleep=_sleep,
        time=_time,
        time_ns=lambda: to_ns(_time()),
        monotonic=monotonic,
        monotonic_ns=monotonic_ns,
        perf_counter=monotonic,
        perf_counter_ns=monotonic_ns,
    )
