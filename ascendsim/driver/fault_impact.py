"""This module records which requests, and which held blocks, each fault may excuse."""

from collections.abc import Callable, Collection, Iterable

from ascendsim import events
from ascendsim.driver.proxy import ActiveRequest, Proxy
from ascendsim.protocol.fault_kinds import KINDS

# A pool learns of a dead client within 10 s, and a lease or a read that was held up lasts as long.
_AFTERMATH_NS = 15 * events.SECOND


class FaultImpact:
    """This class emits a `RequestTouched` or a `HandoffCut` for all that a fault may have harmed."""

    def __init__(self, instances: Collection[str], proxy: Proxy, emit: Callable[[events.Event], None]) -> None:
        self._instances = instances
        self._proxy = proxy
        self._emit = emit
        self._killed: set[str] = set()
        self._shaky_until_ns = 0  # A request that arrives before this time counts as touched.
        self._misread: list[ActiveRequest] = []  # Their pool read failed, and new requests may share their blocks.

    def on(self, event: events.Event) -> None:
        match event:
            case events.FaultInjected() if KINDS[event.kind].excuses_errors:
                self._on_fault(event)
            case events.InstanceReady(instance=instance) if instance in self._killed:
                self._killed.remove(instance)
                self._stay_shaky(event.time_ns)
            case events.RequestArrived():
                self._on_arrival(event)

    def _on_fault(self, fault: events.FaultInjected) -> None:
        """Excuse the active requests that the fault can reach, and the held blocks if it can lose a message."""
        kind = KINDS[fault.kind]
        now_ns = fault.time_ns
        if fault.kind == "kill":
            self._killed.add(fault.instance)
        if fault.seconds or kind.removes_keys:
            self._stay_shaky(now_ns + events.to_ns(fault.seconds))
        touched = list(self._proxy.active_requests.values())
        if fault.instance and not kind.severs:
            # A transfer does not say whose it is, so it may be that of any request on the instance.
            touched = [active for active in touched if fault.instance in active.route]
        self._touch(now_ns, touched)
        if fault.kind == "store-error":
            self._misread += touched
        if kind.severs:
            for name in self._instances:
                self._emit(events.HandoffCut(now_ns, name))

    def _on_arrival(self, arrival: events.RequestArrived) -> None:
        """Excuse a new request if an earlier fault can still affect it."""
        active_requests = self._proxy.active_requests
        self._misread = [each for each in self._misread if each.request.number in active_requests]
        if self._killed or arrival.time_ns < self._shaky_until_ns or self._misread:
            self._touch(arrival.time_ns, [active_requests[arrival.request]])

    def _stay_shaky(self, fault_end_ns: int) -> None:
        """Excuse the requests that arrive during a fault, and for a while after it."""
        self._shaky_until_ns = max(self._shaky_until_ns, fault_end_ns + _AFTERMATH_NS)

    def aborted(self, now_ns: int, active: ActiveRequest) -> None:
        """Excuse a request whose client hangs up, and the blocks that prefill may then keep for it."""
        self._touch(now_ns, [active])
        if len(active.route) > 1 and not active.on_last_leg:
            # Prefill may finish before the abort reaches it, and then wait for a decode that never hears of it.
            self._emit(events.HandoffCut(now_ns, active.route[0]))

    def _touch(self, now_ns: int, active_requests: Iterable[ActiveRequest]) -> None:
        for active in list(active_requests):
            self._emit(events.RequestTouched(now_ns, active.request.number))
