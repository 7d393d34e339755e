"""`reserved-port` (a warning): a port lies in a range from which a transport on its host draws at random."""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import FirstOfEach
from ascendsim.report.report import Finding


class ReservedPortCheck:
    def __init__(self) -> None:
        self._hosts: dict[str, str] = {}
        self._bound: list[events.EndpointOpened] = []
        self._ranges: list[events.PortsReserved] = []

    def on(self, event: events.Event) -> None:
        match event:
            case events.InstanceLaunched():
                self._hosts[event.instance] = event.host
            case events.EndpointOpened(mode="bind") if event.address.startswith("tcp://"):
                self._bound.append(event)
            case events.PortsReserved():
                self._ranges.append(event)

    def findings(self) -> Iterable[Finding]:
        warnings = FirstOfEach()
        for bound in self._bound:
            port, host = int(bound.address.rpartition(":")[2]), self._hosts[bound.instance]
            near = (r for r in self._ranges if self._hosts[r.instance] == host and r.first <= port <= r.last)
            if reserved := next(near, None):
                message = (
                    f"{bound.process} binds port {port}, and {reserved.user} draws its own from {reserved.first}-"
                    f"{reserved.last} on {host}. A start can then fail at random. Choose a port outside that range"
                )
                fields = "reserved-port", bound.instance, message, bound.where
                warnings.add(Finding.at(bound.time_ns, *fields, severity="warning"))
        return warnings
