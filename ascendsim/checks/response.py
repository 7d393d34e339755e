"""The check `response` holds when each answer ends with a finish reason, and has all its tokens."""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import name_of
from ascendsim.findings import Details, Finding

REASONS = ("no-finish", "wrong-count")


class NoFinishReason(Details, check="response", code="no-finish-reason"):
    """An answer ended with neither a finish reason nor an error."""

    request: int
    error: str | None

    def describe(self) -> str:
        return f"the answer to {name_of(self.request)} ended without a finish reason or an error: {self.error}"


class WrongCount(Details, check="response", code="wrong-token-count"):
    """An answer finished normally, but has more or fewer tokens than the request asked for."""

    request: int
    error: str | None

    def describe(self) -> str:
        return f"the answer to {name_of(self.request)} finished with {self.error}"


class ResponseCheck:
    """This check reports answers that are cut short, or that have the wrong number of tokens.

    A fault or a crash excuses a missing finish reason. Nothing excuses a wrong number of tokens.
    """

    def __init__(self) -> None:
        self._touched: set[int] = set()
        self._has_crashed = False
        self._found: dict[str, Finding] = {}

    def on(self, event: events.Event) -> None:
        match event:
            case events.RequestTouched(request=request):
                self._touched.add(request)
            case events.Crashed(fatal=True):
                self._has_crashed = True
            case events.RequestEnded(reason=reason) if reason in REASONS:
                self._judge(event)

    def _judge(self, ended: events.RequestEnded) -> None:
        details: Details
        if ended.reason == "wrong-count":
            details = WrongCount(ended.request, ended.error)
        elif self._has_crashed or ended.request in self._touched:
            return
        else:
            details = NoFinishReason(ended.request, ended.error)
        self._found.setdefault(ended.reason, Finding.at(ended.time_ns, ended.instance, details))

    def findings(self) -> Iterable[Finding]:
        return self._found.values()
