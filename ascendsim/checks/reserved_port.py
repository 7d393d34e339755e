"""The check `reserved-port` warns if a port lies in a range from which a transport on its host draws at random."""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import FirstOfEach
from ascendsim.findings import Details, Finding


class ReservedPort(Details, check="reserved-port", code="reserved-port", cause=("process", "user")):
    """A process binds a fixed port that a native library on the same host may pick at random."""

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
    """This check compares each bound TCP port with the port ranges of the libraries on its host."""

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
            port = int(bound.address.rpartition(":")[2])
            host = self._hosts.get(bound.instance, "")  # A user's own program is no instance.
            if reserved := self._range_with(port, host):
                details = ReservedPort(bound.process, bound.address, host, reserved.user, reserved.first, reserved.last)
                warnings.add(Finding.at(bound.time_ns, bound.instance, details, bound.where, severity="warning"))
        return warnings

    def _range_with(self, port: int, host: str) -> events.PortsReserved | None:
        """Return the first reserved range on this host that contains the port."""
        for reserved in self._ranges:
            if self._hosts.get(reserved.instance) == host and reserved.first <= port <= reserved.last:
                return reserved
        return None
