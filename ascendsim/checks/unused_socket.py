"""The check `unused-socket` warns if an instance served requests, and a socket that it opened carried nothing."""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import FirstOfEach
from ascendsim.findings import Details, Finding


class UnusedSocket(Details, check="unused-socket", code="unused-socket", cause=("process", "socket_type", "address")):
    """A process binds or connects a socket, and no message ever passes through it."""

    process: str
    socket_type: str
    mode: str
    address: str

    def describe(self) -> str:
        verb = "binds" if self.mode == "bind" else "connects"
        return f"{self.process} {verb} a {self.socket_type} socket to {self.address} and never uses it"


class UnusedSocketCheck:
    """This check warns of silent sockets, unless an instance went down or an address was bound twice."""

    def __init__(self) -> None:
        self._silent: dict[int, events.EndpointOpened] = {}
        self._served: set[str] = set()
        self._at_rest = False
        self._disturbed = False

    def on(self, event: events.Event) -> None:
        match event:
            case events.EndpointOpened() if event.type not in ("HTTP", "PUB"):  # their peers are outside the cluster
                self._silent[event.endpoint] = event
            case events.MessageCarried():
                self._silent.pop(event.endpoint, None)
            case events.LegAnswered(instance=instance) if event.request >= 0 and event.tokens:
                self._served.add(instance)
            case events.RestReached():
                self._at_rest = True
            case events.InstanceDown() | events.AddressClashed():
                self._disturbed = True

    def findings(self) -> Iterable[Finding]:
        if not self._at_rest or self._disturbed:
            return ()
        unused = FirstOfEach()
        for opened in self._silent.values():
            if opened.instance in self._served:
                details = UnusedSocket(opened.process, opened.type, opened.mode, opened.address)
                unused.add(Finding.at(opened.time_ns, opened.instance, details, opened.where, severity="warning"))
        return unused
