"""The check `kernel-input` holds when native calls and graph captures meet their preconditions.

With a negative length, what a kernel does is not defined. It may read outside the KV cache, or run for very long.
"""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.checks.check import FirstOfEach
from ascendsim.findings import Details, Finding, Raised


class NegativeLength(Details, check="kernel-input", code="negative-length", cause=("op", "argument")):
    """The target gives a native op a negative length."""

    op: str
    argument: str
    value: int
    process: str

    def describe(self) -> str:
        return f"{self.process} gives {self.op} a length of {self.value}, in {self.argument}"


class CallRefused(Raised, check="kernel-input", code="call-refused", cause=("error",)):
    """A native op or a graph capture raised an exception, because the call breaks a precondition."""

    def describe(self) -> str:
        return self.error


class WrongFakeKernel(Details, check="kernel-input", code="wrong-fake-kernel", cause=("op",)):
    """A Python op and its fake kernel disagree. That does harm only if the compiled code uses what differs."""

    op: str
    real: str
    fake: str

    def describe(self) -> str:
        return f"{self.op} gives {self.real}, but its fake kernel tells the compiler {self.fake}"


class WriteOutside(Details, check="kernel-input", code="write-outside", cause=("op",)):
    """A kernel stores outside its tensor. That does harm only if the allocator has put another tensor there."""

    op: str
    size_bytes: int
    beyond_bytes: int

    def describe(self) -> str:
        return f"{self.op} writes {self.beyond_bytes} bytes outside a tensor of {self.size_bytes} bytes"


class KernelInputCheck:
    """This check reports the native calls that break a precondition, once for each instance and line."""

    def __init__(self) -> None:
        self._found = FirstOfEach()

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.NegativeLengthGiven):
            details = NegativeLength(event.op, event.argument, event.value, event.process)
            self._found.add(Finding.at(event.time_ns, event.instance, details, event.where))
        elif isinstance(event, events.FakeKernelDiffers):
            fake = WrongFakeKernel(event.op, event.real, event.fake)
            self._found.add(Finding.at(event.time_ns, event.instance, fake, event.where, severity="warning"))
        elif isinstance(event, events.TensorOverrun):
            outside = WriteOutside(event.op, event.size_bytes, event.beyond_bytes)
            self._found.add(Finding.at(event.time_ns, event.instance, outside, event.where, severity="warning"))
        elif isinstance(event, events.Crashed) and event.topic == "kernel-input":
            refusal = CallRefused(event.message, topic=event.topic)
            self._found.add(Finding.at(event.time_ns, event.instance, refusal, event.where, event.stack))

    def findings(self) -> Iterable[Finding]:
        return self._found
