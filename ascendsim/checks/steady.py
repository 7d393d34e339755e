"""This module picks the steady decode steps out of a run. Both `budget` and `ascendsim bubble` go by them."""

from collections import Counter
from dataclasses import dataclass, field

from ascendsim import events

KINDS = ("h2d_copies", "d2h_copies", "syncs", "device_ops", "host_ops")


@dataclass
class Steady:
    """This class sums up the steps of one worker that had the same batch size and did the same work."""

    first: events.StepTimed
    steps: int = 0
    duration_ns: int = 0
    idle_ns: Counter[str] = field(default_factory=Counter)
    hints: Counter[events.Hint] = field(default_factory=Counter)


class SteadySteps:
    """A step is steady if it and both its neighbours only decode, for the same number of requests."""

    def __init__(self) -> None:
        self._recent: dict[tuple[str, str], list[events.StepTimed]] = {}
        self._groups: dict[tuple[object, ...], Steady] = {}

    def on(self, event: events.Event) -> None:
        if not isinstance(event, events.StepTimed):
            return
        worker = event.instance, event.process
        recent = self._recent[worker] = [*self._recent.get(worker, [])[-2:], event]
        if len(recent) == 3 and all(each.decoding and each.requests == event.requests for each in recent):
            step = recent[1]
            group = self._groups.setdefault((worker, step.requests, frozenset(step.counts)), Steady(step))
            group.steps += 1
            group.duration_ns += step.end_ns - step.time_ns
            group.idle_ns.update(dict(step.idle_ns))
            group.hints.update(step.hints)

    def usual(self) -> dict[str, Steady]:
        """Return the most common kind of step of each instance, the most common first.

        It is the usual step, because a step that takes a new KV block does more work.
        """
        found: dict[str, Steady] = {}
        for group in sorted(self._groups.values(), key=lambda group: (-group.steps, group.first.process)):
            found.setdefault(group.first.instance, group)
        return found
