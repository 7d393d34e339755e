"""The check `wrong-kv` holds when every token was computed from its request's own, complete KV cache.

No fault excuses a wrong token.
"""

import math
from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import FirstOfEach, name_of
from ascendsim.findings import Details, Finding


class WrongToken(Details, check="wrong-kv", code="wrong-token"):
    request: int
    index: int
    token: int
    expected: int

    def describe(self) -> str:
        token = f"output token {self.index} of {name_of(self.request)}"
        return f"{token} was not computed from its own KV cache: {self._evidence()}"

    def _evidence(self) -> str:
        return f"it is {self.token}, not {self.expected}"


class WrongLogprob(WrongToken, check="wrong-kv", code="wrong-logprob"):
    """On a real backend, the token is right, but its log-probability is not."""

    deviation: float | None  # None stands for a value that is not finite.
    tolerance: float

    def _evidence(self) -> str:
        if self.deviation is None:
            return "its log-probability is not a finite number"
        return f"its log-probability is off by {self.deviation:.3g}, and the tolerance is {self.tolerance:g}"


class WrongKVCheck:
    def __init__(self) -> None:
        self._wrong = FirstOfEach()

    def on(self, event: events.Event) -> None:
        if not isinstance(event, events.TokensCompared):
            return
        for index, (got, right) in enumerate(zip(event.tokens, event.expected, strict=True)):
            # The test is written so that NaN fails it.
            if event.deviations[index] <= event.tolerance if event.deviations else got == right:
                continue
            details = WrongToken(event.request, index, got, right)
            if got == right:
                deviation = event.deviations[index] if math.isfinite(event.deviations[index]) else None
                details = WrongLogprob(event.request, index, got, right, deviation, event.tolerance)
            self._wrong.add(Finding.at(event.time_ns, event.instance, details))
            return

    def findings(self) -> Iterable[Finding]:
        return self._wrong
