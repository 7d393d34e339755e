"""This module writes a run in the trace event format, for https://ui.perfetto.dev."""

import json
from collections import defaultdict, deque
from typing import Any

from ascendsim import events


class Trace:
    """This class turns the events of a run into a trace that Perfetto can open."""

    def __init__(self) -> None:
        self._events: list[dict[str, Any]] = []
        self._pids: dict[str, int] = {}
        self._tids: dict[tuple[str, str], int] = {}
        self._legs: dict[tuple[int, str], int] = {}  # when each began
        self._began: dict[tuple[int, str], dict[str, Any]] = {}
        self._moves: dict[tuple[str, str], deque[events.MoveStarted]] = defaultdict(deque)

    def on(self, event: events.Event) -> None:
        match event:
            case events.StepTimed():
                for label, start_ns, end_ns in event.spans:
                    lane, _, name = label.partition(":")
                    self._slice(event.instance, f"{event.process} {lane}", name, start_ns, end_ns, tokens=event.tokens)
            case events.LegSubmitted() if event.request >= 0:
                self._begin_leg(event)
            case events.LegAnswered(request=request, instance=instance) if event.finish:
                self._end_leg(request, instance, event.time_ns, event.finish)
            case events.RequestEnded():
                self._end_leg(event.request, event.instance, event.time_ns, event.outcome)
            case events.MoveStarted():
                self._moves[event.instance, event.kind].append(event)
            case events.MoveEnded():
                self._end_move(event)

    def text(self, timing: str) -> str:
        return json.dumps({"traceEvents": self._events, "displayTimeUnit": "ms", "otherData": {"timing": timing}})

    def _begin_leg(self, leg: events.LegSubmitted) -> None:
        """Record where and when the leg begins, and draw an arrow to it from its prefill and from its encoder."""
        here = self._place(leg.instance, f"request {leg.request}") | {"ts": leg.time_ns / 1000}
        self._legs[leg.request, leg.instance] = leg.time_ns
        self._began[leg.request, leg.instance] = here
        for source in (leg.prefill, leg.encoder):
            if source and (start := self._began.get((leg.request, source))):
                flow = {"name": "hand-off", "cat": "request", "id": len(self._events)}
                self._events.append(flow | start | {"ph": "s"})
                self._events.append(flow | here | {"ph": "f", "bp": "e"})

    def _end_move(self, ended: events.MoveEnded) -> None:
        """Draw a move of KV. Concurrent moves cannot be told apart, so the first to begin is the first to end."""
        began = self._moves[ended.instance, ended.kind].popleft()
        common = self._place(ended.instance, "KV") | {"name": ended.kind, "cat": "kv", "id": len(self._events)}
        args = {"bytes": began.size_bytes, "ok": ended.ok}
        self._events.append(common | {"ph": "b", "ts": began.time_ns / 1000, "args": args})
        self._events.append(common | {"ph": "e", "ts": ended.time_ns / 1000})

    def _end_leg(self, request: int, instance: str, end_ns: int, outcome: str) -> None:
        if (start_ns := self._legs.pop((request, instance), None)) is not None:
            self._slice(instance, f"request {request}", f"request {request}", start_ns, end_ns, outcome=outcome)

    def _slice(self, instance: str, lane: str, name: str, start_ns: int, end_ns: int, **args: Any) -> None:
        times = {"ts": start_ns / 1000, "dur": (end_ns - start_ns) / 1000}
        self._events.append({"ph": "X", "name": name, **times, "args": args} | self._place(instance, lane))

    def _place(self, instance: str, lane: str) -> dict[str, Any]:
        """Return the ids of an instance and of one of its lanes. The first use of each also records its name."""
        if instance not in self._pids:
            self._pids[instance] = len(self._pids) + 1
            self._events.append({"ph": "M", "name": "process_name", "pid": len(self._pids), "args": {"name": instance}})
        new = (instance, lane) not in self._tids
        place = {"pid": self._pids[instance], "tid": self._tids.setdefault((instance, lane), len(self._tids) + 1000)}
        if new:
            self._events.append({"ph": "M", "name": "thread_name", "args": {"name": lane}} | place)
        return place
