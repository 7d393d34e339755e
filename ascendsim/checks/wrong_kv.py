"""`wrong-kv`: every token that a client receives was computed from its request's own, complete KV cache.

No fault excuses a wrong token.
"""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import FirstOfEach, name_of
from ascendsim.report.report import Finding


class WrongKVCheck:
    def __init__(self) -> None:
        self._wrong = FirstOfEach()

    def on(self, event: events.Event) -> None:
        if not isinstance(event, events.TokensCompared):
            return
        for index, (got, right) in enumerate(zip(event.tokens, event.expected, strict=True)):
            if not event.deviations and got != right:
                why = f"it is {got}, not {right}"
            elif event.deviations and not event.deviations[index] <= event.tolerance:  # NaN too
                off = f"off by {event.deviations[index]:.3g}, and the tolerance is {event.tolerance:g}"
                why = (
                    f"its log-probability is {off}"
                    if got == right
                    else f"it is {got}, and a plain instance gives {right}"
                )
            else:
                continue
            message = f"output token {index} of {name_of(event.request)} was not computed from its own KV cache: {why}"
            self._wrong.add(Finding.at(event.time_ns, "wrong-kv", event.instance, message))
            return

    def findings(self) -> Iterable[Finding]:
        return self._wrong
