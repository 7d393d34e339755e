"""The check `kernel-input` holds when no native op is given a negative sequence length.

What a kernel then does is not defined. It may read outside the KV cache, or run for very long.
"""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import FirstOfEach
from ascendsim.findings import Details, Finding


class NegativeLength(Details, check="kernel-input", code="negative-length", cause=("op", "argument")):
    op: str
    argument: str
    value: int
    process: str

    def describe(self) -> str:
        return f"{self.process} gives {self.op} a length of {self.value}, in {self.argument}"


class KernelInputCheck:
    def __init__(self) -> None:
        self._found = FirstOfEach()

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.NegativeLengthGiven):
            details = NegativeLength(event.op, event.argument, event.value, event.process)
            self._found.add(Finding.at(event.time_ns, event.instance, details, event.where))

    def findings(self) -> Iterable[Finding]:
        return self._found
