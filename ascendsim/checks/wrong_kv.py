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
        if isinstance(event, events.RequestEnded) and event.tokens != event.expected:
            pairs = zip(event.tokens, event.expected, strict=True)
            index = next(index for index, (got, right) in enumerate(pairs) if got != right)
            message = (
                f"output token {index} of {name_of(event.request)} was not computed from its own KV cache: "
                f"it is {event.tokens[index]}, not {event.expected[index]}"
            )
            self._wrong.add(Finding.at(event.time_ns, "wrong-kv", event.instance, message))

    def findings(self) -> Iterable[Finding]:
        return self._wrong
