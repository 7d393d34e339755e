"""This module records which requests, and which held blocks, each fault may excuse."""

from collections.abc import Callable, Collection, Iterable

from ascendsim import events
from ascendsim.driver.proxy import ActiveRequest, Proxy

_HARMLESS = ("abort", "preempt", "slow-worker", "thread-switches")
_SEVERING = ("kill", "partition", "connection-reset")  # these can lose a peer's message to free blocks
# A pool learns of a dead client within 10 s, and a lease or a read that was held up lasts as long.
_AFTERMATH_NS = 15 * events.SECOND


class FaultImpact:
    def __init__(self, instances: Collection[str], proxy: Proxy, emit: Callable[[events.Event], None]) -> None:
        self._instances, self._proxy, self._emit = instances, proxy, emit
        self._killed: set[str] = set()
        self._shaky_until_ns = 0
        self._misread: list[ActiveRequest] = []  # their pool read failed, and new requests may share their blocks

    def on(self, event: events.Event) -> None:
        active_requests, now_ns = self._proxy.active_requests, event.time_ns
        match event:
            case events.FaultInjected(kind=kind, instance=instance) if kind not in _HARMLESS:
                if kind == "kill":
                    self._killed.add(instance)
                if event.seconds or kind == "store-evict":
                    until_ns = now_ns + events.to_ns(event.seconds) + _AFTERMATH_NS
                    self._shaky_until_ns = max(self._shaky_until_ns, until_ns)
                # A transfer does not say whose it is, so it may be that of any request on the instance.
                widely = kind in _SEVERING or not instance
                touched = [active for active in active_requests.values() if widely or instance in active.route]
                self._touch(now_ns, touched)
                if kind == "store-error":
                    self._misread += touched
                for name in self._instances if kind in _SEVERING else ():
                    self._emit(events.HandoffCut(now_ns, name))
            case events.InstanceReady(instance=instance) if instance in self._killed:
                self._killed.remove(instance)
                self._shaky_until_ns = max(self._shaky_until_ns, now_ns + _AFTERMATH_NS)
            case events.RequestArrived(request=request):
                self._misread = [each for each in self._misread if each.request.number in active_requests]
                if self._killed or now_ns < self._shaky_until_ns or self._misread:
                    self._touch(now_ns, [active_requests[request]])

    def aborted(self, now_ns: int, active: ActiveRequest) -> None:
        self._touch(now_ns, [active])
        if len(active.route) > 1 and not active.on_last_leg:
            # Prefill may finish before the abort reaches it, and then wait for a decode that never hears of it.
            self._emit(events.HandoffCut(now_ns, active.route[0]))

    def _touch(self, now_ns: int, active_requests: Iterable[ActiveRequest]) -> None:
        for active in list(active_requests):
            self._emit(events.RequestTouched(now_ns, active.request.number))
