"""This module sorts the steps of a run by kind, such as steady decode. `budget` and `bubble` go by them."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from ascendsim import events

_OPS = ("h2d_copies", "d2h_copies", "syncs", "device_ops", "host_ops")
KINDS = (*_OPS, "numpy_ops", "python_lines", "connector_waits")


@dataclass
class Steady:
    """This class sums up the steps of one worker that had the same batch size and issued the same ops."""

    first: events.StepTimed  # Of these steps, it is the first that ran the fewest lines of Python.
    steps: int = 0
    duration_ns: int = 0
    idle_ns: Counter[str] = field(default_factory=Counter)
    hints: Counter[events.Hint] = field(default_factory=Counter)

    def add(self, step: events.StepTimed) -> None:
        self.first = min(self.first, step, key=lambda each: dict(each.counts).get("python_lines", 0))
        self.steps += 1
        self.duration_ns += step.end_ns - step.time_ns
        self.idle_ns.update(dict(step.idle_ns))
        self.hints.update(step.hints)


class SteadySteps:
    """A step is steady if it and both its neighbours only decode, and no request joins or leaves in them.

    With pipeline parallelism, batches take turns with each other and with empty steps. An empty step counts as a part
    of the step before it.
    """

    def __init__(self) -> None:
        self._recent: dict[tuple[str, str], list[events.StepTimed]] = {}
        self._groups: dict[tuple[object, ...], Steady] = {}
        self._others: dict[tuple[object, ...], Steady] = {}

    def on(self, event: events.Event) -> None:
        if not isinstance(event, events.StepTimed):
            return
        worker = event.instance, event.process
        recent = self._recent.setdefault(worker, [])
        if not event.tokens:
            if recent:
                recent[-1] = _extended(recent[-1], event)
            return
        recent[:] = [*recent[-2:], event]
        if any(each.prefills for each in recent[-2:]):
            kind = {0: "first decode", event.requests: "prefill"}.get(event.prefills, "mixed")
            self._others.setdefault((kind, worker, _ops_of(event)), Steady(event)).add(event)
        if len(recent) == 3 and all(each.decoding for each in recent):
            step = recent[1]
            self._groups.setdefault((worker, step.requests, _ops_of(step)), Steady(step)).add(step)

    def others(self, instance: str) -> dict[str, Steady]:
        """Return the instance's most common step of each kind other than steady decode."""
        found: dict[str, Steady] = {}
        for (kind, *_), group in sorted(self._others.items(), key=lambda item: (-item[1].steps, item[1].first.process)):
            if group.first.instance == instance:
                found.setdefault(str(kind), group)
        return found

    def usual(self) -> dict[str, Steady]:
        """Return the most common kind of step of each instance, the most common first.

        It is the usual step, because a step that takes a new KV block does more work.
        """
        found: dict[str, Steady] = {}
        for group in sorted(self._groups.values(), key=lambda group: (-group.steps, group.first.process)):
            found.setdefault(group.first.instance, group)
        return found


def _ops_of(step: events.StepTimed) -> frozenset[tuple[str, int]]:
    return frozenset((kind, count) for kind, count in step.counts if kind in _OPS)


def _extended(step: events.StepTimed, empty: events.StepTimed) -> events.StepTimed:
    def added(one: Any, other: Any) -> Any:
        return tuple((Counter(dict(one)) + Counter(dict(other))).items())

    sums = {name: added(getattr(step, name), getattr(empty, name)) for name in ("idle_ns", "counts", "sites")}
    return replace(step, end_ns=empty.end_ns, **sums) if step.decoding else step
