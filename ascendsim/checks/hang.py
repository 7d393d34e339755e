"""The check `hang` holds when every request ends, with tokens or with an error."""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import FirstOfEach, name_of
from ascendsim.findings import Details, Finding


class RequestStuck(Details, check="hang", code="request-stuck", cause=("blocked_process",)):
    """A request got neither its last token nor an error before the driver stopped waiting."""

    request: int
    blocked_process: str | None

    def describe(self) -> str:
        text = f"{name_of(self.request)} never ended"
        return f"{text}: {self.blocked_process} waits here" if self.blocked_process else text


class BusyLoop(Details, check="hang", code="busy-loop", cause=("process", "thread")):
    """A thread uses the CPU in a loop, and never waits."""

    process: str
    thread: str

    def describe(self) -> str:
        return f"thread {self.thread} of {self.process} loops without ever waiting"


class HangCheck:
    """This check reports stuck requests, with the line at which their instance waits, and busy loops."""

    def __init__(self) -> None:
        self._blocked: dict[str, events.ThreadBlocked] = {}
        self._hangs = FirstOfEach()

    def on(self, event: events.Event) -> None:
        match event:
            case events.ThreadBlocked(instance=instance):
                self._blocked.setdefault(instance, event)
            case events.RequestEnded(outcome="stuck", instance=instance):
                blocked = self._blocked.get(instance)
                process = blocked.process if blocked else None
                where = blocked.where if blocked else None
                self._hangs.add(Finding.at(event.time_ns, instance, RequestStuck(event.request, process), where))
            case events.ThreadSpun():
                details = BusyLoop(event.process, event.thread)
                self._hangs.add(Finding.at(event.time_ns, event.instance, details, event.where))

    def findings(self) -> Iterable[Finding]:
        return self._hangs
