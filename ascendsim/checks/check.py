"""This module defines what a check is, and how a check merges similar findings."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Protocol

from ascendsim.events import Event
from ascendsim.findings import Finding


class Check(Protocol):
    """A check reads the events of one run as they come, and reports its findings at the end."""

    def on(self, event: Event) -> None:
        """Read the next event. This is called for every event of a run, so it must be quick."""

    def findings(self) -> Iterable[Finding]:
        """Return the findings. This is called once, after the last event."""


class FirstOfEach:
    """This class keeps the first finding of each instance and place, and counts the rest."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str | None, str | None], tuple[Finding, int]] = {}

    def add(self, finding: Finding) -> None:
        key = finding.instance, finding.where
        if key in self._groups:
            first, others = self._groups[key]
            self._groups[key] = first, others + 1
        else:
            self._groups[key] = finding, 0

    def __iter__(self) -> Iterator[Finding]:
        for first, others in self._groups.values():
            yield replace(first, message=f"{first.message} ({others} more like it)") if others else first


def name_of(request: int) -> str:
    """Return how a message names a request. The driver's own settling requests have negative numbers."""
    return f"request {request}" if request >= 0 else "a settling request"
