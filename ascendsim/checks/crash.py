"""`crash`: no process or thread dies of an exception. What keeps an instance from starting is `start`'s."""

from collections.abc import Iterator

from ascendsim import events
from ascendsim.checks.check import FirstOfEach
from ascendsim.report.report import Finding


class CrashCheck:
    def __init__(self) -> None:
        self._ready: set[str] = set()
        self._crashes = FirstOfEach()

    def on(self, event: events.Event) -> None:
        match event:
            case events.InstanceReady(instance=instance):
                self._ready.add(instance)
            case events.InstanceLaunched(instance=instance):
                self._ready.discard(instance)
            case events.Crashed():
                message = event.message if event.fatal else f"{event.message} (thread {event.thread} died)"
                self._crashes.add(Finding.at(event.time_ns, "crash", event.instance, message, event.where, event.stack))

    def findings(self) -> Iterator[Finding]:
        return (finding for finding in self._crashes if finding.instance in self._ready)
