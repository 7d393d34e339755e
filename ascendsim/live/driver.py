"""This driver sends no workload. It lets real clients in, and keeps the virtual clock beside the wall clock."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable

from ascendsim import events
from ascendsim.driver.driver import TIMEOUT_NS, Driver, EndedEarly
from ascendsim.events import SECOND
from ascendsim.live.backend import LiveBackend
from ascendsim.live.door import Call, Door, HungUp
from ascendsim.scenario.schema import Scenario
from ascendsim.scenario.workload import Traffic

_SLICE_NS = SECOND // 100  # The simulation runs so far at a time, so an arrival or a token is late by no more.
_IDLE_SLICE_NS = SECOND // 10
_MOST_LAG_NS = SECOND // 2
_BEHIND = (
    "The simulation cannot keep up with the wall clock, so clients measure this machine. The report has the "
    "simulated latencies. `--runner light` is much quicker."
)


class LiveDriver(Driver):
    """It serves until `stop` is set. `on_ready` and `warn` speak to the user."""

    _backend: LiveBackend

    def __init__(
        self,
        scenario: Scenario,
        traffic: Traffic,
        backend: LiveBackend,
        sink: Callable[[events.Event], None],
        door: Door,
        on_ready: Callable[[], threading.Event],
        warn: Callable[[str], None],
    ) -> None:
        super().__init__(scenario, traffic, backend, sink, lambda text: None)
        self._door, self._on_ready, self._warn = door, on_ready, warn
        self._has_warned = False

    def _serve(self) -> None:
        backend = self._backend
        self._door.open()
        stop = self._on_ready()
        offset_ns = time.monotonic_ns() - backend.now_ns  # Without a lag, the two clocks differ by this.
        try:
            while not stop.is_set():
                slice_ns = _SLICE_NS if backend.has_calls else _IDLE_SLICE_NS
                arrived = self._arrivals(backend.now_ns + slice_ns + offset_ns - time.monotonic_ns())
                lag_ns = time.monotonic_ns() - offset_ns - backend.now_ns
                self._sleep(max(0, min(lag_ns, slice_ns)))
                if lag_ns > _MOST_LAG_NS:
                    offset_ns += lag_ns - _MOST_LAG_NS
                    self._fall_behind()
                for each in arrived:
                    backend.hang_up(each.call) if isinstance(each, HungUp) else backend.pass_on(each)
                self._watch_for_a_hang(0)
            self._watch_for_a_hang(TIMEOUT_NS)
        finally:
            backend.hang_up()
        self._until(lambda: not backend.clients.busy, TIMEOUT_NS)
        for name in self._roles:
            backend.clients.end_hand_offs(name)

    def _arrivals(self, timeout_ns: int) -> list[Call | HungUp]:
        """Wait until the wall clock has reached the end of the next slice, or until something arrives."""
        arrived = []
        with contextlib.suppress(queue.Empty):
            arrived.append(self._door.arrivals.get(timeout=max(timeout_ns, 0) / SECOND))
            while True:
                arrived.append(self._door.arrivals.get_nowait())
        return arrived

    def _fall_behind(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(_BEHIND)
            self._note(_BEHIND)

    def _watch_for_a_hang(self, patience_ns: int) -> None:
        """End the run if requests are in flight, and no engine has taken a step for a long time."""
        clients, last_ns = self._backend.clients, self._progressed_ns
        self._until(lambda: not clients.busy or self._progressed_ns > last_ns, patience_ns)
        if clients.busy and self._backend.now_ns >= self._progressed_ns + TIMEOUT_NS:
            self._show_blocked()
            for name in sorted(clients.busy):
                clients.end_all(name, "stuck")
            self._sleep(1)
            raise EndedEarly

    def _emit(self, event: events.Event) -> None:
        if isinstance(event, events.StepRan | events.LegSubmitted):
            self._progressed_ns = event.time_ns
        super()._emit(event)
        if isinstance(event, events.InstanceDown):
            self._backend.clients.end_all(event.instance, "error")
            self._warn(f"The instance {event.instance} is down. Ctrl-C shows why.")

    def _needs_settling(self, name: str) -> bool:
        return False
