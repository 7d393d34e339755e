"""This module sorts the steps of a run by kind, such as steady decode. `budget` and `bubble` use these kinds."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from ascendsim import events

_OPS = ("h2d_copies", "d2h_copies", "syncs", "device_ops", "host_ops")
_MANY_LINES = 500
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
    """This class finds the steady decode steps of a run, and groups the steps that are alike.

    A step is steady if it and both its neighbours only decode, and no request joins or leaves in them.

    With pipeline parallelism, batches take turns with each other and with empty steps. An empty step counts as a part
    of the step before it.
    """

    def __init__(self) -> None:
        self._recent: dict[tuple[str, str], list[events.StepTimed]] = {}
        self._groups: dict[tuple[object, ...], Steady] = {}
        self._others: dict[tuple[object, ...], Steady] = {}
        self.slow_calls: dict[events.Site, list[int]] = {}  # Each step has run so many of a library's lines there.

    def on(self, event: events.Event) -> None:
        if not isinstance(event, events.StepTimed):
            return
        worker = event.instance, event.process
        for site, count in event.sites:
            if count >= _MANY_LINES and site.op.startswith("lines of"):
                self.slow_calls.setdefault(site, []).append(count)
        recent = self._recent.setdefault(worker, [])
        if not event.tokens:
            if recent:
                recent[-1] = _extended(recent[-1], event)
            return
        recent[:] = [*recent[-2:], event]
        if any(each.prefills for each in recent[-2:]):
            kind = _kind_of(event)
            self._others.setdefault((kind, worker, _ops_of(event)), Steady(event)).add(event)
        if len(recent) == 3 and all(each.decoding for each in recent):
            step = recent[1]
            self._groups.setdefault((worker, step.requests, _ops_of(step)), Steady(step)).add(step)

    def others(self, instance: str) -> dict[str, Steady]:
        """Return the instance's most common step of each kind other than steady decode, and other workers' decode."""
        found: dict[str, Steady] = {}
        for (kind, *_), group in sorted(self._others.items(), key=lambda item: _most_common_first(item[1])):
            if group.first.instance == instance:
                found.setdefault(str(kind), group)
        usual = self.usual().get(instance)
        seen = [_lines_of(usual)] if usual else []
        for group in sorted(self._groups.values(), key=_most_common_first):  # A pipeline's stages differ.
            is_another = usual and (group.first.instance, group.first.process) != (instance, usual.first.process)
            if is_another and all(len(_lines_of(group) ^ each) > len(each) // 4 for each in seen):
                seen.append(_lines_of(group))
                found.setdefault(f"decode ({group.first.instance}, {group.first.process})", group)
        return found

    def usual(self) -> dict[str, Steady]:
        """Return the most common kind of steady step of each instance, the most common first.

        Steady steps are not all alike. For example, a step that takes a new KV block does more work.
        """
        found: dict[str, Steady] = {}
        for group in sorted(self._groups.values(), key=_most_common_first):
            found.setdefault(group.first.instance, group)
        return found


def _lines_of(group: Steady) -> set[str]:
    return {site.where for site, _ in group.first.sites}


def _most_common_first(group: Steady) -> tuple[int, str]:
    return -group.steps, group.first.process


def _kind_of(step: events.StepTimed) -> str:
    """Return the kind of a step that computes a prompt, or that directly follows such a step."""
    if step.prefills == step.requests:
        return "prefill"
    if step.prefills == 0:
        return "first decode"
    return "mixed"


def _ops_of(step: events.StepTimed) -> frozenset[tuple[str, int]]:
    return frozenset((kind, count) for kind, count in step.counts if kind in _OPS)


def _extended(step: events.StepTimed, empty: events.StepTimed) -> events.StepTimed:
    """Return a decode step with the time and the work of the empty step after it. Other steps stay as they are."""
    if not step.decoding:
        return step
    return replace(
        step,
        end_ns=empty.end_ns,
        idle_ns=_added(step.idle_ns, empty.idle_ns),
        counts=_added(step.counts, empty.counts),
        sites=_added(step.sites, empty.sites),
        costs=step.costs + empty.costs,
    )


def _added(one: Any, other: Any) -> Any:
    """Add two tuples of (key, count) pairs, key by key."""
    total = Counter(dict(one)) + Counter(dict(other))
    return tuple(total.items())
