"""A connector often logs an error and goes on. This module shows it with the findings that may follow from it."""

from dataclasses import replace

from ascendsim import events
from ascendsim.findings import Finding

_MAY_FOLLOW = ("wrong-kv", "hang", "leak", "no-reuse", "response")


class LoggedErrors:
    """This class keeps the first error that each instance has logged, to show it with later findings."""

    def __init__(self) -> None:
        self._first: dict[str, events.ErrorLogged] = {}  # of each instance

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.ErrorLogged):
            self._first.setdefault(event.instance, event)

    def shown_with(self, finding: Finding) -> Finding:
        """Return the finding with the first error before it. One of its own instance is the likelier cause."""
        earlier = [each for each in self._first.values() if each.time_ns / events.SECOND <= finding.time_s]
        if finding.check not in _MAY_FOLLOW or finding.follows_from or not earlier:
            return finding
        logged = min(earlier, key=lambda each: each.instance != finding.instance)
        text = logged.message
        if logged.exception and logged.exception.partition(": ")[2] not in text:
            text += f" ({logged.exception})"
        place = f", at {logged.where}" if logged.where else ""
        return replace(finding, message=f"{finding.message}\nBefore that, {logged.instance} logged{place}: {text}")
