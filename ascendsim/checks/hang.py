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
                message, where = f"{name_of(event.request)} never ended", None
                if blocked := self._blocked.get(instance):
                    message, where = f"{message}: {blocked.process} waits here", blocked.where
                self._hangs.add(Finding.at(event.time_ns, "hang", instance, message, where))
            case events.ThreadSpun():
                message = f"thread {event.thread} of {event.process} loops without ever waiting"
                self._hangs.add(Finding.at(event.time_ns, "hang", event.instance, message, event.where))

    def findings(self) -> Iterable[Finding]:
        return self._hangs
