"""`address`: each address has one owner, each one that is dialled gets a listener, and shared devices fit."""

from collections import defaultdict
from collections.abc import Iterator

from ascendsim import events
from ascendsim.checks.check import FirstOfEach
from ascendsim.report.report import Finding


class AddressCheck:
    def __init__(self) -> None:
        self._clashes: dict[tuple[str, str], Finding] = {}
        self._unanswered: dict[int, events.EndpointOpened] = {}
        self._claims: dict[tuple[str, int], list[events.DeviceClaimed]] = defaultdict(list)
        self._gone: set[events.DeviceClaimed] = set()  # a restart's claims take their place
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
            case events.DeviceClaimed():
                claims = self._claims[event.host, event.device]
                claims[:] = [*(c for c in claims if c not in self._gone or c.instance != event.instance), event]
            case events.InstanceLaunched(instance=instance):
                self._starting.add(instance)
            case events.InstanceReady(instance=instance):
                self._starting.discard(instance)
            case events.InstanceDown() | events.GapHit():  # the listener may be what is missing
                for claims in self._claims.values() if isinstance(event, events.InstanceDown) else ():
                    self._gone.update(claim for claim in claims if claim.instance == event.instance)
                self._peer_missing = True
                self._unanswered.clear()

    def findings(self) -> Iterator[Finding]:
        yield from self._clashes.values()
        unanswered = FirstOfEach()
        for dial in () if self._starting else self._unanswered.values():
            message = f"{dial.process} dials {dial.address} with a {dial.type} socket, and nothing there answers it"
            unanswered.add(Finding.at(dial.time_ns, "address", dial.instance, message, dial.where))
        yield from unanswered
        for (host, device), claims in self._claims.items():
            used, last = sum(claim.used_bytes for claim in claims), claims[-1]
            if len(claims) > 1 and used > last.hbm_bytes:
                names = " and ".join(dict.fromkeys(claim.instance for claim in claims))
                message = (
                    f"{names} need {used / 2**30:.0f} GiB of device {device} on {host}, which has "
                    f"{last.hbm_bytes / 2**30:.0f} GiB. Use other devices, or a lower gpu-memory-utilization"
                )
                yield Finding.at(last.time_ns, "address", last.instance, message)


def _clash(event: events.AddressClashed) -> Finding:
    owner = f"{event.owner_instance} ({event.owner_process})"
    message = f"{event.instance} ({event.process}) binds {event.address}, which {owner} already has"
    if event.taken_over:
        message += ". The later bind takes the path over silently, and answers those who dial the first"
    return Finding.at(event.time_ns, "address", event.instance, message, event.where)
