"""Fires a scenario's faults, and records which requests each one may excuse."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from ascendsim import events
from ascendsim.driver.proxy import Flight, Proxy
from ascendsim.interfaces import Backend, MoveFault
from ascendsim.scenario.schema import Abort, Fault, Kill


class Faults:
    def __init__(
        self, faults: Sequence[Fault], backend: Backend, proxy: Proxy, emit: Callable[[events.Event], None]
    ) -> None:
        self._backend, self._proxy, self._emit = backend, proxy, emit
        self._faults = faults
        self._aborts = [fault for fault in faults if isinstance(fault, Abort)]
        self._kills: list[tuple[int, str]] = []
        self._killed: set[str] = set()
        self._fired: Counter[str] = Counter()

    def arm(self) -> None:
        """The cluster is ready."""
        for fault in self._faults:
            if isinstance(fault, Kill):
                self._kills.append((self._backend.now_ns + events.to_ns(fault.at), fault.instance))
            elif not isinstance(fault, Abort):
                self._backend.inject(MoveFault(fault.kind, fault.nth, getattr(fault, "seconds", 0.0)))
        self._kills.sort()

    @property
    def next_ns(self) -> int | None:
        return self._kills[0][0] if self._kills else None

    def fire_due(self) -> None:
        while self._kills and self._kills[0][0] <= self._backend.now_ns:
            _, instance = self._kills.pop(0)
            self._killed.add(instance)
            self._emit(events.FaultInjected(self._backend.now_ns, "kill", instance))
            self._cut_off(
                flight for flight in self._proxy.flights.values() if instance in (*flight.route, flight.encoder)
            )
            self._backend.kill(instance)

    def on(self, event: events.Event) -> None:
        flights = self._proxy.flights
        match event:
            case events.FaultInjected(kind=kind, instance=instance):
                self._fired[kind] += 1
                if kind not in ("kill", "abort"):
                    # A transfer does not say whose it is. It may be that of any request that awaits its KV.
                    self._touch(f for f in flights.values() if instance in f.route and not f.tokens)
            case events.RequestArrived(request=request) if self._killed:
                if self._killed.intersection((*flights[request].route, flights[request].encoder)):
                    self._cut_off([flights[request]])
                else:  # it may look for keys that the dead instance held
                    self._touch([flights[request]])
            case events.LegSubmitted(request=request):
                self._abort("queued", request)
            case events.LegScheduled(request=request):
                self._abort("prefill", request)
            case events.MoveStarted(kind="transfer" | "pool-read"):
                loading = event.instance, event.peer  # a transfer may be pulled or pushed
                for flight in [
                    f for f in flights.values() if f.instance in loading and f.on_last_leg and not f.answered
                ]:
                    self._abort("kv-load", flight.request.number)
            case events.LegAnswered(request=request) if request in flights and flights[request].tokens:
                self._abort("decode", request)

    def missed(self) -> list[str]:
        planned: Counter[str] = Counter(fault.kind for fault in self._faults)
        return [
            f"{count} planned '{kind}' fault(s) found no moment to fire."
            for kind, count in (planned - self._fired).items()
        ]

    def _abort(self, during: str, request: int) -> None:
        fault = next((fault for fault in self._aborts if (fault.during, fault.request) == (during, request)), None)
        flight = self._proxy.flights.get(request)
        if fault and flight:
            self._aborts.remove(fault)
            self._emit(events.FaultInjected(self._backend.now_ns, "abort", flight.instance))
            # Prefill may finish before the abort reaches it, and then wait for a decode that never hears of it.
            (self._touch if flight.on_last_leg else self._cut_off)([flight])
            self._proxy.abort(flight)

    def _touch(self, flights: Iterable[Flight]) -> None:
        for flight in list(flights):
            self._emit(events.RequestTouched(self._backend.now_ns, flight.request.number))

    def _cut_off(self, flights: Iterable[Flight]) -> None:
        for flight in list(flights):
            self._touch([flight])
            if len(flight.route) > 1:
                self._emit(events.HandoffCut(self._backend.now_ns, flight.route[0]))
