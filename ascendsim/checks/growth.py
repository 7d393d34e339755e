"""The warning `growth` names the sockets, threads and containers that keep growing as requests finish."""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.findings import Details, Finding


class Growth(Details, check="growth", code="growth", cause=("kind", "name")):
    """A process has gained sockets, threads or entries of a container as requests finished, and keeps them."""

    kind: str
    name: str
    count: int
    requests: int
    process: str

    def describe(self) -> str:
        what = f"entries in {self.name}" if self.kind == "container" else self.name
        return f"{self.process} still has {self.count} {what}, after {self.requests} requests have finished"


class GrowthCheck:
    """This check gives one warning for each thing that a process reports as growing."""

    def __init__(self) -> None:
        self._found: dict[object, Finding] = {}

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.Grew):
            details = Growth(event.kind, event.name, event.count, event.requests, event.process)
            finding = Finding.at(event.time_ns, event.instance, details, event.where, severity="warning")
            self._found.setdefault(finding.identity("line"), finding)

    def findings(self) -> Iterable[Finding]:
        return self._found.values()
