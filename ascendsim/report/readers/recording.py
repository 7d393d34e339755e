"""A recording keeps the events that a page draws. Its size is bounded, however long the run is."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from ascendsim import events
from ascendsim.findings import Finding

CLIENT, POOL = "\0client and proxy", "\0pool"  # no instance has such a name
_FIRST_KEPT, _TROUBLED_KEPT, _LAST_KEPT, _ARROWS_KEPT, _POINTS_KEPT, _STEPS_KEPT = 200, 100, 100, 36, 2000, 3


class Arrow(NamedTuple):
    """An arrow is one message in a request's sequence diagram."""

    time_ns: int
    source: str
    target: str  # the source again, for what happens within it
    label: str
    style: str = "leg"


@dataclass
class Story:
    """A story holds one request's messages. A socket message or a transfer in it may belong to another request."""

    request: int
    arrived_ns: int
    arrows: list[Arrow] = field(default_factory=list)
    instances: set[str] = field(default_factory=set)
    answered: set[str] = field(default_factory=set)
    ended_ns: int | None = None
    troubled: bool = False
    struck: bool = False  # by a fault
    skipped: int = 0

    def add(self, *fields: object, own: bool = True) -> None:
        if own or len(self.arrows) < _ARROWS_KEPT:
            self.arrows.append(Arrow(*fields))  # type: ignore[arg-type]
            del self.arrows[_ARROWS_KEPT:-_ARROWS_KEPT]
        else:
            self.skipped += 1


class Latency(NamedTuple):
    """This holds one request's time of arrival and its latencies, for the plots."""

    arrived_s: float
    ttft_ms: float
    tpot_ms: float
    e2el_ms: float


def _purpose(message: events.MessageCarried, socket_type: str) -> str:
    return "reply" if socket_type == "REQ" else message.purpose.replace("_", " ").strip() or "message"


class Recording:
    """A recording keeps what the HTML page draws of a run: some requests' messages, latencies and steps."""

    def __init__(self) -> None:
        self.hosts: dict[str, str] = {}
        self.latencies: list[Latency] = []
        self.steps: list[events.StepTimed] = []  # some steady decode steps of one worker
        self._recent: dict[tuple[str, str], deque[events.StepTimed]] = {}
        self._types: dict[int, str] = {}
        self._open: dict[int, Story] = {}
        self._kept: dict[int, Story] = {}
        self._last: deque[Story] = deque(maxlen=_LAST_KEPT)
        self._stride = 1

    def story(self, finding: Finding | None) -> Story | None:
        """Return the story of the request that the finding names or affected.

        Without a finding, return the first request's.
        """
        stories = {each.request: each for each in (*self._kept.values(), *self._last, *self._open.values())}
        if finding is None:
            return stories.get(0)
        if (named := getattr(finding.details, "request", -1)) >= 0:
            return stories.get(named)
        time_ns = events.to_ns(finding.time_s)
        there = [each for each in stories.values() if finding.instance in each.instances and each.arrived_ns <= time_ns]
        return max(
            there, key=lambda each: (each.struck, each.troubled, (each.ended_ns or time_ns) >= time_ns), default=None
        )

    def on(self, event: events.Event) -> None:
        now_ns, story = event.time_ns, self._open.get(getattr(event, "request", -1))
        match event:
            case events.InstanceLaunched():
                self.hosts[event.instance] = event.host
            case events.EndpointOpened():
                self._types[event.endpoint] = f"{event.instance}\0{event.type}"
            case events.StepTimed():
                self._step(event)
            case events.RequestArrived() if event.request >= 0:
                self._open[event.request] = Story(event.request, now_ns)
            case events.RequestTouched() if story:
                story.struck = True
            case events.LegSubmitted() if story:
                story.instances.add(event.instance)
                story.add(now_ns, CLIENT, event.instance, f"request {event.request}")
            case events.LegScheduled() if story:
                story.add(now_ns, event.instance, event.instance, f"scheduled, {event.reused_tokens} tokens reused")
            case events.LegAnswered() if story and (event.finish or event.instance not in story.answered):
                story.answered.add(event.instance)
                story.add(now_ns, event.instance, CLIENT, f"finish: {event.finish}" if event.finish else "first token")
            case events.RequestEnded() if story:
                self._end(story, event)
            case events.TokensCompared() if event.tokens != event.expected and self._last:
                self._keep(self._last[-1])
            case events.MessageCarried(sender=str(sender)):
                target, _, kind = self._types[event.endpoint].rpartition("\0")
                self._share(now_ns, sender, target, _purpose(event, kind), "message")
            case events.MoveStarted():
                other = event.peer or (event.instance if event.kind == "transfer" else POOL)
                size = f", {event.size_bytes / 1e6:.1f} MB" if event.size_bytes else ""
                ends = (other, event.instance) if event.pulls or event.kind == "pool-read" else (event.instance, other)
                self._share(now_ns, *ends, ("pull" if event.pulls else event.kind.replace("-", " ")) + size, "move")
            case events.MoveEnded(ok=False):
                self._share(now_ns, event.instance, event.instance, f"{event.kind.replace('-', ' ')} fails", "fault")
            case events.FaultInjected() if event.instance and event.kind != "abort":
                self._share(now_ns, event.instance, event.instance, f"fault: {event.kind}", "fault")

    def _share(self, now_ns: int, source: str, target: str, label: str, style: str) -> None:
        for story in self._open.values():
            if {source, target} & story.instances and (not story.answered >= story.instances or style == "fault"):
                story.add(now_ns, source, target, label, style, own=False)

    def _end(self, story: Story, ended: events.RequestEnded) -> None:
        del self._open[story.request]
        story.ended_ns, story.troubled = ended.time_ns, ended.outcome != "completed"
        if ended.outcome == "aborted":
            story.add(ended.time_ns, CLIENT, ended.instance, "fault: abort", "fault")
        self._last.append(story)
        if story.troubled or story.request < _FIRST_KEPT:
            self._keep(story)
        if ended.outcome == "completed" and ended.first_token_ns and story.request % self._stride == 0:
            waited_ns, total_ns = ended.first_token_ns - story.arrived_ns, ended.time_ns - story.arrived_ns
            each_ns = (total_ns - waited_ns) / max(1, len(ended.tokens) - 1)
            self.latencies.append(Latency(story.arrived_ns / 1e9, waited_ns / 1e6, each_ns / 1e6, total_ns / 1e6))
            if len(self.latencies) > _POINTS_KEPT:
                self.latencies, self._stride = self.latencies[::2], 2 * self._stride

    def _keep(self, story: Story) -> None:
        if len(self._kept) < _FIRST_KEPT + _TROUBLED_KEPT:
            self._kept[story.request] = story

    def _step(self, step: events.StepTimed) -> None:
        recent = self._recent.setdefault((step.instance, step.process), deque(maxlen=_STEPS_KEPT + 3))
        recent.append(step)
        steady = len(recent) == recent.maxlen and all(
            each.decoding and each.requests == step.requests for each in recent
        )
        if steady and not self.steps:
            self.steps = list(recent)[1:-1]  # the first only lends the device work that it has queued
