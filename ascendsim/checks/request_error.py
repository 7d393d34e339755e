"""The check `request-error` holds when only requests that a fault touched end with an error.

A request that the server rejects on arrival is counted, and is a finding only if none is served.
"""

from collections.abc import Iterator

from ascendsim import events
from ascendsim.checks import response
from ascendsim.checks.check import FirstOfEach, name_of
from ascendsim.findings import Details, Finding


class RequestFailed(Details, check="request-error", code="request-failed", cause=("reason", "logged")):
    """A request that no fault has touched ended with an error."""

    request: int
    reason: events.ErrorReason
    error: str | None
    logged: str | None  # The instance logged this error meanwhile. It is only the likeliest cause.

    def describe(self) -> str:
        text = f"{name_of(self.request)} ended with an error: {self.error}"
        return f"{text}. The instance logged: {self.logged}" if self.logged else text


class AllRejected(Details, check="request-error", code="all-rejected"):
    """The servers rejected every request on arrival, so nothing was tested."""

    error: str | None

    def describe(self) -> str:
        return f"every request was rejected on arrival: {self.error}"


class RequestErrorCheck:
    """This check reports the failed requests that neither a fault nor a crash explains."""

    def __init__(self) -> None:
        self._arrivals_ns: dict[int, int] = {}  # of the requests in flight that no fault has touched
        self._logged: dict[str, events.ErrorLogged] = {}
        self._errors = FirstOfEach()
        self._rejection: Finding | None = None
        self._accepted = False  # The servers have accepted at least one request of the workload.
        self._crashed = False

    def on(self, event: events.Event) -> None:
        match event:
            case events.RequestArrived(request=request):
                self._arrivals_ns[request] = event.time_ns
            case events.RequestTouched(request=request):
                self._arrivals_ns.pop(request, None)
            case events.Crashed(fatal=True):  # the errors that follow are part of that crash
                self._crashed = True
            case events.ErrorLogged(instance=instance):
                # The first error since the oldest request in flight arrived is the likeliest cause.
                oldest_ns = next(iter(self._arrivals_ns.values()), event.time_ns)
                if instance not in self._logged or self._logged[instance].time_ns < oldest_ns:
                    self._logged[instance] = event
            case events.RequestEnded():
                self._judge(event, self._arrivals_ns.pop(event.request, None))

    def _judge(self, ended: events.RequestEnded, arrival_ns: int | None) -> None:
        """Report the request if it has failed without an excuse. `arrival_ns` is None if a fault has touched it."""
        if ended.outcome == "rejected":
            if self._rejection is None:
                self._rejection = Finding.at(ended.time_ns, ended.instance, AllRejected(ended.error))
            return
        self._accepted |= ended.request >= 0
        if ended.outcome != "error" or arrival_ns is None or self._crashed:
            return
        if ended.reason in response.REASONS:  # The check `response` reports these.
            return
        logged = self._logged.get(ended.instance)
        text = where = None
        if logged and logged.time_ns >= arrival_ns:
            is_quoted = not logged.exception or logged.exception.partition(": ")[2] in logged.message
            text, where = logged.message if is_quoted else f"{logged.message}\n{logged.exception}", logged.where
        details = RequestFailed(ended.request, ended.reason, ended.error, text)
        self._errors.add(Finding.at(ended.time_ns, ended.instance, details, where))

    def findings(self) -> Iterator[Finding]:
        yield from self._errors
        if self._rejection and not self._accepted:
            yield self._rejection
