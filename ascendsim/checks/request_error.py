"""`request-error`: only requests that a fault touched end with an error.

A request that the server rejects on arrival is counted, and is a finding only if none is served.
"""

from collections.abc import Iterator

from ascendsim import events
from ascendsim.checks.check import FirstOfEach, name_of
from ascendsim.report.report import Finding


class RequestErrorCheck:
    def __init__(self) -> None:
        self._arrivals_ns: dict[int, int] = {}  # of the requests in flight that no fault has touched
        self._logged: dict[str, events.ErrorLogged] = {}
        self._errors = FirstOfEach()
        self._rejection: Finding | None = None
        self._accepted = self._crashed = False

    def on(self, event: events.Event) -> None:
        match event:
            case events.RequestArrived(request=request):
                self._arrivals_ns[request] = event.time_ns
            case events.RequestTouched(request=request):
                self._arrivals_ns.pop(request, None)
            case events.Crashed(fatal=True):  # what follows from it is not news
                self._crashed = True
            case events.ErrorLogged(instance=instance):
                # The first error since the oldest request in flight arrived is the likeliest cause.
                oldest_ns = next(iter(self._arrivals_ns.values()), event.time_ns)
                if instance not in self._logged or self._logged[instance].time_ns < oldest_ns:
                    self._logged[instance] = event
            case events.RequestEnded():
                self._judge(event, self._arrivals_ns.pop(event.request, None))

    def _judge(self, ended: events.RequestEnded, arrival_ns: int | None) -> None:
        if ended.outcome == "rejected":
            message = f"every request was rejected on arrival: {ended.error}"
            self._rejection = self._rejection or Finding.at(ended.time_ns, "request-error", ended.instance, message)
            return
        self._accepted |= ended.request >= 0
        if ended.outcome == "error" and arrival_ns is not None and not self._crashed:
            message, where = f"{name_of(ended.request)} ended with an error: {ended.error}", None
            logged = self._logged.get(ended.instance)
            if logged and logged.time_ns >= arrival_ns:
                message, where = f"{message}. The instance logged: {logged.message}", logged.where
            self._errors.add(Finding.at(ended.time_ns, "request-error", ended.instance, message, where))

    def findings(self) -> Iterator[Finding]:
        yield from self._errors
        if self._rejection and not self._accepted:
            yield self._rejection
