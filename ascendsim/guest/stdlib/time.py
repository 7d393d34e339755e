"""Virtual `time`."""

import time

from ascendsim import mocks
from ascendsim.events import SECOND, to_ns
from ascendsim.guest import imports, kernel, this
from ascendsim.guest.user_parts import part

_UPTIME_NS = 1000 * SECOND  # code takes a time of 0 to mean "never"
_FREE_READS = 10_000
_reads = (0, 0)  # at which switch, and how many since


def monotonic_ns() -> int:
    global _reads
    switch, count = _reads
    _reads = kernel.switches, count + 1 if switch == kernel.switches else 0
    if count > _FREE_READS and switch == kernel.switches and kernel.current():
        kernel.sleep(0.001)  # a loop that watches the clock must see it move
    return _UPTIME_NS + kernel.now_ns


def monotonic() -> float:
    return monotonic_ns() / SECOND


def _time() -> float:
    elapsed_s = (monotonic_ns() - _UPTIME_NS) / SECOND
    if kernel.current() is None:
        return mocks.SharedClock().time("", elapsed_s)
    return part("clock", mocks.SharedClock, "time")(this.spec.instance, elapsed_s)


def _sleep(seconds: float) -> None:
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    kernel.sleep(seconds)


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
