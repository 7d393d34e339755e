"""The check `reserved-port` warns if a port lies in a range from which a transport on its host draws at random."""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import FirstOfEach
from ascendsim.findings import Details, Finding


class ReservedPort(Details, check="reserved-port", code="reserved-port", cause=("process", "user")):
    process: str
    address: str
    host: str
    user: str  # This library picks ports from `first` to `last`.
    first: int
    last: int

    def describe(self) -> str:
        return (
            f"{self.process} binds port {self.address.rpartition(':')[2]}, but {self.user} picks random ports from "
            f"{self.first}-{self.last} on {self.host}. So a start can fail by chance. Choose a port outside that range"
        )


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
                details = ReservedPort(bound.process, bound.address, host, reserved.user, reserved.first, reserved.last)
                warnings.add(Finding.at(bound.time_ns, bound.instance, details, bound.where, severity="warning"))
        return warnings
