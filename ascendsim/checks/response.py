"""The check `response` holds when each answer of a real frontend ends with a finish reason, and has all its tokens."""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import name_of
from ascendsim.findings import Details, Finding

REASONS = ("no-finish", "wrong-count")


class NoFinishReason(Details, check="response", code="no-finish-reason"):
    request: int
    error: str | None

    def describe(self) -> str:
        return f"the answer to {name_of(self.request)} ended without a finish reason or an error: {self.error}"


class WrongCount(Details, check="response", code="wrong-token-count"):
    request: int
    error: str | None

    def describe(self) -> str:
        return f"the answer to {name_of(self.request)} finished with {self.error}"


class ResponseCheck:
    """A fault or a crash may cut a stream short. Nothing excuses an answer that says it is whole, and is not."""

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
            case events.RequestEnded(request=request, reason=reason) if reason in REASONS:
                if reason == "wrong-count" or not (self._has_crashed or request in self._touched):
                    details = (WrongCount if reason == "wrong-count" else NoFinishReason)(request, event.error)
                    self._found.setdefault(reason, Finding.at(event.time_ns, event.instance, details))

    def findings(self) -> Iterable[Finding]:
        return self._found.values()
