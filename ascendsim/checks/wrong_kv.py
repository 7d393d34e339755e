"""The check `wrong-kv` holds when every token, and every draft, was computed from its request's own, complete KV.

No fault excuses a wrong token.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import field, replace

from ascendsim import events
from ascendsim.checks.check import FirstOfEach, name_of
from ascendsim.events import Misread
from ascendsim.findings import Details, Finding

_FOUND = {
    "never-written": "was never written, or was zeroed",
    "stale": "is stale: it holds {}, which has ended",
    "another-request": "holds another request's KV: {}",
    "another-position": "holds the request's KV for {}",
    "another-head": "holds the KV of {}",
    "another-tensor": "holds the KV of {}",
    "another-dtype": "was written as {}",
    "spoilt": "was itself computed from wrong KV",
    "unknown": "holds data that this worker does not know",
}


def _describe(instance: str, misread: Misread) -> str:
    """Say in words where a worker read wrong KV, and what it found there."""
    worker = f"rank {misread.rank} of {instance}"
    tokens = f"positions {misread.first_position}-{misread.last_position}"
    if misread.found == "wrong-input":
        tokens = tokens if misread.first_position >= 0 else "before the first position"
        place = f"{misread.layer}, {tokens}" if misread.layer else tokens
        return f"on {worker}, {misread.source} ({place})"
    place = f"block {misread.block} of {misread.layer} (tensor {misread.tensor}, head {misread.head}, {tokens})"
    writer = f". Its last writer was {misread.last_writer}" if misread.last_writer else ""
    return f"on {worker}, {place} {_FOUND[misread.found].format(misread.source)}{writer}"


class WrongToken(Details, check="wrong-kv", code="wrong-token"):
    """An output token differs from the right one, so the model has read wrong KV or got a wrong input."""

    request: int
    index: int
    token: int
    expected: int
    misread_in: str | None = field(default=None, kw_only=True)  # This is an instance.
    misread: Misread | None = field(default=None, kw_only=True)

    def describe(self) -> str:
        token = f"output token {self.index} of {name_of(self.request)}"
        return f"{token} was not computed from its own KV cache: {self._evidence()}"

    def _evidence(self) -> str:
        if self.misread_in and self.misread:
            return _describe(self.misread_in, self.misread)
        return f"it is {self.token}, not {self.expected}"


class WrongLogprob(WrongToken, check="wrong-kv", code="wrong-logprob"):
    """On a real backend, the token is right, but its log-probability is not."""

    deviation: float | None  # None stands for a value that is not finite.
    tolerance: float

    def _evidence(self) -> str:
        if self.deviation is None:
            return "its log-probability is not a finite number"
        return f"its log-probability is off by {self.deviation:.3g}, and the tolerance is {self.tolerance:g}"


class WrongDraft(Details, check="wrong-kv", code="wrong-draft"):
    """The drafter read wrong KV. The output is still right, but the drafts are wasted."""

    request: int
    misread_in: str
    misread: Misread

    def describe(self) -> str:
        drafts = f"the drafts of {name_of(self.request)} were not computed from its own KV cache"
        return f"{drafts}: {_describe(self.misread_in, self.misread)}"


class WrongKVCheck:
    """This check reports the first wrong token of a request, with the misread of KV that caused it."""

    def __init__(self) -> None:
        self._wrong = FirstOfEach()
        self._misreads: dict[int | None, list[events.KVMisread]] = defaultdict(list)

    def on(self, event: events.Event) -> None:
        match event:
            case events.KVMisread():
                self._misreads[event.request].append(event)
            case events.KVRecomputed():
                worker = event.instance, event.process, event.is_draft
                kept = self._misreads[event.request]
                kept[:] = (each for each in kept if (each.instance, each.process, each.misread.is_draft) != worker)
            case events.TokensCompared():
                misreads = self._misreads.pop(event.request, [])
                # A misread of spoilt KV only follows from an earlier one, so it goes last.
                misreads.sort(key=lambda each: each.misread.found == "spoilt")
                if details := _wrong_token(event, misreads) or _wrong_draft(event, misreads):
                    self._wrong.add(Finding.at(event.time_ns, event.instance, details))

    def findings(self) -> Iterable[Finding]:
        return self._wrong


def _wrong_token(event: events.TokensCompared, misreads: list[events.KVMisread]) -> Details | None:
    """Return the details of the first token that is wrong, or whose log-probability is wrong."""
    for index, (got, right) in enumerate(zip(event.tokens, event.expected, strict=True)):
        # A deviation of NaN fails this test.
        is_right = (event.deviations[index] <= event.tolerance) if event.deviations else (got == right)
        if is_right:
            continue
        if got == right:
            deviation = event.deviations[index] if math.isfinite(event.deviations[index]) else None
            return WrongLogprob(event.request, index, got, right, deviation, event.tolerance)
        details = WrongToken(event.request, index, got, right)
        cause = next((each for each in misreads if not each.misread.is_draft), None)
        return replace(details, misread_in=cause.instance, misread=cause.misread) if cause else details
    return None


def _wrong_draft(event: events.TokensCompared, misreads: list[events.KVMisread]) -> Details | None:
    """Return a finding for a drafter's misread.

    If the model misread too and no token is wrong, then the scheduler has thrown that step away.
    """
    if misreads and event.tokens and all(each.misread.is_draft for each in misreads):
        return WrongDraft(event.request, misreads[0].instance, misreads[0].misread)
    return None
