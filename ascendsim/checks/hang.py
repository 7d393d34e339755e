"""`hang`: every request ends, with tokens or with an error."""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import FirstOfEach, name_of
from ascendsim.report.report import Finding


class HangCheck:
    def __init__(self) -> None:
        self._blocked: dict[str, events.ThreadBlocked] = {}
        self._hangs = FirstOfEach()

    def on(self, event: events.Event) -> None:
        match event:
            case events.ThreadBlocked(instance=instance):
                self._blocked.setdefault(instance, event)
            case events.RequestEnded(outcome="stuck", instance=instance):
                blocked = self._blocked.get(instance)
                message = f"{name_of(event.request)} never ended" + (
                    f": {blocked.process} waits here" if blocked else ""
                )
                self._hangs.add(Finding.at(event.time_ns, "hang", instance, message, blocked and blocked.where))
            case events.ThreadSpun():
                message = f"thread {event.thread} of {event.process} loops without ever waiting"
                self._hangs.add(Finding.at(event.time_ns, "hang", event.instance, message, event.where))

    def findings(self) -> Iterable[Finding]:
        return self._hangs
