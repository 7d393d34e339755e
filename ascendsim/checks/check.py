"""This module defines what a check is, and how a check merges similar findings."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Protocol

from ascendsim.events import Event
from ascendsim.findings import Finding


class Check(Protocol):
    def on(self, event: Event) -> None: ...

    def findings(self) -> Iterable[Finding]:
        """Return the findings. This is called once, after the last event."""


class FirstOfEach:
    """This class keeps the first finding of each instance and place, and counts the rest."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str | None, str | None], tuple[Finding, int]] = {}

    def add(self, finding: Finding) -> None:
        first, others = self._groups.get((finding.instance, finding.where), (finding, -1))
        self._groups[finding.instance, finding.where] = first, others + 1

    def __iter__(self) -> Iterator[Finding]:
        for first, others in self._groups.values():
            yield replace(first, message=f"{first.message} ({others} more like it)") if others else first


def name_of(request: int) -> str:
    return f"request {request}" if request >= 0 else "a settling request"
