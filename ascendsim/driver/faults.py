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
from ascendsim.scenario.faults import (
    Abort,
    FullPool,
    Kill,
    NativeError,
    Partition,
    Preempt,
    Reload,
    Sleep,
    SlowWorker,
    ThreadSwitches,
)
from ascendsim.scenario.schema import Scenario


def missed_note(kind: str, count: int) -> str:
    return f"{count} planned '{kind}' fault(s) did not fire, because the run never reached that point."


class Faults:
    """This class fires each planned fault when its time comes, or when its request reaches the planned stage."""

    def __init__(
        self,
        scenario: Scenario,
        backend: Backend,
        proxy: Proxy,
        emit: Callable[[events.Event], None],
        restart: Callable[[str], None],
    ) -> None:
        self._faults = scenario.faults
        self._backend = backend
        self._proxy = proxy
        self._emit = emit
        self._restart = restart
        self._impact = FaultImpact(scenario.instances, proxy, emit)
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
            elif isinstance(fault, Preempt | Sleep | Reload):
                self._after(fault.at, partial(self._backend.inject, Fault(**fault.model_dump(exclude={"at"}))))
            elif isinstance(fault, ThreadSwitches):
                self._begin(Fault(**fault.model_dump()))
            elif not isinstance(fault, Abort | NativeError):  # The backend plans the latter as it starts.
                self._backend.inject(Fault(**fault.model_dump()))

    @property
    def next_ns(self) -> int | None:
        """Return the time of the next timer, or None if no timer is left."""
        return self._timers[0][0] if self._timers else None

    def fire_due(self) -> None:
        while self._timers and self._timers[0][0] <= self._backend.now_ns:
            _, _, action = heapq.heappop(self._timers)
            action()

    def on(self, event: events.Event) -> None:
        """Count the faults that have fired, and follow each request through its stages."""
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
                self._on_load(event)
            case events.LegAnswered(request=request) | events.ClientAnswered(request=request):
                if request in active_requests and active_requests[request].tokens:
                    self._reached("decode", request)

    def _on_load(self, move: events.MoveStarted) -> None:
        """Move each request that may be waiting for this KV into the stage "kv-load"."""
        ends = move.instance, move.peer  # A transfer may be pulled or pushed, so either end may be loading.
        waiting = [each for each in self._proxy.active_requests.values() if each.instance in ends and not each.answered]
        for active in waiting:
            if active.on_last_leg or move.kind == "pool-read":
                self._reached("kv-load", active.request.number)

    def missed(self) -> list[str]:
        """Return a note for each kind of fault that fired less often than planned."""
        planned: Counter[str] = Counter(fault.kind for fault in self._faults)
        return [missed_note(kind, count) for kind, count in (planned - self._fired).items()]

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        due_ns = self._backend.now_ns + events.to_ns(seconds)
        heapq.heappush(self._timers, (due_ns, next(self._order), action))

    def _begin(self, fault: Fault) -> None:
        """Record that a lasting fault begins now, and pass it to the backend."""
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
        """Fire or schedule the aborts that wait for this request to reach this stage."""
        due = [fault for fault in self._aborts if fault.during == stage and fault.request == request]
        for fault in due:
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
