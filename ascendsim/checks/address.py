"""The check `address` holds when each address has one owner and a listener."""

from collections.abc import Iterator

from ascendsim import events
from ascendsim.checks.check import FirstOfEach
from ascendsim.findings import Details, Finding


class AddressClash(
    Details, check="address", code="address-clash", cause=("process", "address", "owner", "owner_process")
):
    """A process binds an address that another socket has already bound."""

    instance: str
    process: str
    address: str
    owner: str
    owner_process: str
    taken_over: bool

    def describe(self) -> str:
        owner = f"{self.owner} ({self.owner_process})"
        text = f"{self.instance} ({self.process}) binds {self.address}, which {owner} already has"
        if self.taken_over:
            text += ". The later bind silently takes the path over, so it also gets the first owner's messages"
        return text


class NoListener(Details, check="address", code="no-listener", cause=("process", "address", "socket_type")):
    """A socket connects to an address on which nothing ever listens."""

    process: str
    address: str
    socket_type: str

    def describe(self) -> str:
        return f"{self.process} connects a {self.socket_type} socket to {self.address}, but nothing listens there"


class AddressCheck:
    """This check reports addresses that are bound twice, and connections that never find a listener."""

    def __init__(self) -> None:
        self._clashes: dict[tuple[str, str], Finding] = {}
        self._unanswered: dict[int, events.EndpointOpened] = {}
        self._starting: set[str] = set()
        self._peer_missing = False

    def on(self, event: events.Event) -> None:
        match event:
            case events.AddressClashed():
                self._clashes.setdefault((event.instance, event.address), _clash(event))
            case events.EndpointOpened(mode="connect") if not self._peer_missing:
                self._unanswered[event.endpoint] = event
            case events.EndpointLinked():
                self._unanswered.pop(event.endpoint, None)
            case events.InstanceLaunched(instance=instance):
                self._starting.add(instance)
            case events.InstanceReady(instance=instance):
                self._starting.discard(instance)
            case events.InstanceDown() | events.GapHit():  # the listener may be what is missing
                self._peer_missing = True
                self._unanswered.clear()

    def findings(self) -> Iterator[Finding]:
        yield from self._clashes.values()
        if self._starting:  # An instance that is still starting may not have bound its address yet.
            return
        unanswered = FirstOfEach()
        for dial in self._unanswered.values():
            details = NoListener(dial.process, dial.address, dial.type)
            unanswered.add(Finding.at(dial.time_ns, dial.instance, details, dial.where))
        yield from unanswered


def _clash(event: events.AddressClashed) -> Finding:
    details = AddressClash(
        instance=event.instance,
        process=event.process,
        address=event.address,
        owner=event.owner_instance,
        owner_process=event.owner_process,
        taken_over=event.taken_over,
    )
    return Finding.at(event.time_ns, event.instance, details, event.where)
