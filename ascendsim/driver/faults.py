"""This module fires a scenario's faults, each at its moment."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable
from functools import partial

from ascendsim import events
from ascendsim.driver.fault_impact import FaultImpact
from ascendsim.driver.proxy import Proxy
from ascendsim.interfaces import Backend, Fault
from ascendsim.scenario.faults import Abort, FullPool, Kill, NativeError, Partition, Preempt, SlowWorker, ThreadSwitches
from ascendsim.scenario.schema import Scenario


def missed_note(kind: str, count: int) -> str:
    return f"{count} planned '{kind}' fault(s) did not fire, because the run never reached that point."


class Faults:
    def __init__(
        self,
        scenario: Scenario,
        backend: Backend,
        proxy: Proxy,
        emit: Callable[[events.Event], None],
        restart: Callable[[str], None],
    ) -> None:
        self._faults, self._backend, self._proxy, self._emit = scenario.faults, backend, proxy, emit
        self._restart, self._impact = restart, FaultImpact(scenario.instances, proxy, emit)
        self._aborts = [fault for fault in scenario.faults if isinstance(fault, Abort)]
        self._timers: list[tuple[int, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._killed: set[str] = set()
        self._fired: Counter[str] = Counter()

    def arm(self) -> None:
        """Schedule the faults. Call this when the cluster is ready."""
        for fault in self._faults:
            if isinstance(fault, Kill):
                self._after(fault.at, partial(self._kill, fault))
            elif isinstance(fault, FullPool | Partition | SlowWorker):
                self._after(fault.at, partial(self._begin, Fault(**fault.model_dump(exclude={"at"}))))
            elif isinstance(fault, Preempt):
                self._after(fault.at, partial(self._backend.inject, Fault(fault.kind, instance=fault.instance)))
            elif isinstance(fault, ThreadSwitches):
                self._begin(Fault(**fault.model_dump()))
            elif not isinstance(fault, Abort | NativeError):  # The backend plans the latter as it starts.
                self._backend.inject(Fault(**fault.model_dump()))

    @property
    def next_ns(self) -> int | None:
        return self._timers[0][0] if self._timers else None

    def fire_due(self) -> None:
        while self._timers and self._timers[0][0] <= self._backend.now_ns:
            heapq.heappop(self._timers)[2]()

    def on(self, event: events.Event) -> None:
        if not self._faults:
            return
        self._impact.on(event)
        active_requests = self._proxy.active_requests
        match event:
            case events.FaultInjected(kind=kind):
                self._fired[kind] += 1
            case events.InstanceReady(instance=instance):
                self._killed.discard(instance)
            case events.LegSubmitted(request=request):
                self._reached("queued", request)
                if event.prefill:
                    self._reached("handoff", request)
            case events.LegScheduled(request=request):
                self._reached("prefill", request)
            case events.MoveStarted(kind="transfer" | "pool-read"):
                loading = event.instance, event.peer  # a transfer may be pulled or pushed
                for active in [f for f in active_requests.values() if f.instance in loading and not f.answered]:
                    if active.on_last_leg or event.kind == "pool-read":
                        self._reached("kv-load", active.request.number)
            case events.LegAnswered(request=request) | events.ClientAnswered(request=request):
                if request in active_requests and active_requests[request].tokens:
                    self._reached("decode", request)

    def missed(self) -> list[str]:
        planned: Counter[str] = Counter(fault.kind for fault in self._faults)
        return [missed_note(kind, count) for kind, count in (planned - self._fired).items()]

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (self._backend.now_ns + events.to_ns(seconds), next(self._order), action))

    def _begin(self, fault: Fault) -> None:
        self._emit(events.FaultInjected(self._backend.now_ns, fault.kind, fault.instance, fault.seconds))
        self._backend.inject(fault)

    def _kill(self, fault: Kill) -> None:
        if fault.instance in self._killed | self._proxy.down:
            return
        self._killed.add(fault.instance)
        self._emit(events.FaultInjected(self._backend.now_ns, "kill", fault.instance))
        self._backend.kill(fault.instance)
        if fault.restart_after:
            self._after(fault.restart_after, partial(self._restart, fault.instance))

    def _reached(self, stage: str, request: int) -> None:
        for fault in [fault for fault in self._aborts if (fault.during, fault.request) == (stage, request)]:
            self._aborts.remove(fault)
            if fault.after:
                self._after(fault.after, partial(self._abort, request))
            else:
                self._abort(request)

    def _abort(self, request: int) -> None:
        if active := self._proxy.active_requests.get(request):
            self._emit(events.FaultInjected(self._backend.now_ns, "abort", active.instance))
            self._impact.aborted(self._backend.now_ns, active)
            self._proxy.abort(active)
