"""Reads the event log into the parts of a report that are not findings."""

import hashlib
from collections import Counter
from dataclasses import replace

from ascendsim import events
from ascendsim.report.report import Gap, SocketRow


class Tally:
    def __init__(self) -> None:
        self.gaps: list[Gap] = []
        self.notes: list[str] = []
        self._hash = hashlib.sha256()
        self._endpoints: dict[int, SocketRow] = {}
        self._messages: Counter[SocketRow] = Counter()
        self._instances: list[str] = []
        self._arrivals: dict[int, events.RequestArrived] = {}
        self._first_arrival_ns: int | None = None
        self._last_end_ns = 0
        self._totals: Counter[str] = Counter()

    def on(self, event: events.Event) -> None:
        self._hash.update(repr(event).encode())
        match event:
            case events.GapHit():
                self.gaps.append(Gap(event.what, event.instance, event.where))
            case events.Noted(text=text) if text not in self.notes:
                self.notes.append(text)
            case events.InstanceLaunched():
                self._instances.append(event.instance)
            case events.EndpointOpened():
                row = SocketRow(event.instance, event.process, event.type, event.mode, event.address, 0)
                self._endpoints[event.endpoint] = row
                self._messages[row] += 0
            case events.MessageCarried():
                self._messages[self._endpoints[event.endpoint]] += 1
            case events.RequestArrived() if event.request >= 0:
                self._arrivals[event.request] = event
                self._first_arrival_ns = event.time_ns if self._first_arrival_ns is None else self._first_arrival_ns
            case events.LegSubmitted() if event.request >= 0:
                self._totals[f"http {event.instance}"] += 1
            case events.RequestEnded() if event.request >= 0:
                self._count(self._arrivals.pop(event.request), event)

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:16]

    def sockets(self) -> list[SocketRow]:
        """A connector's pooled sockets to one address make one row."""
        rows = [
            replace(row, messages=self._totals[f"http {row.instance}"] if row.type == "HTTP" else count)
            for row, count in self._messages.items()
        ]
        return sorted(rows, key=lambda row: (self._instances.index(row.instance), row.type != "HTTP", row.process))

    def metrics(self) -> dict[str, float]:
        """The names are those of `vllm bench serve --save-result`."""
        totals = self._totals
        duration_s = max(0, self._last_end_ns - (self._first_arrival_ns or 0)) / events.SECOND
        return {
            "completed": totals["completed"],
            "failed": totals["failed"],
            "rejected": totals["rejected"],
            "duration": duration_s,
            "total_input_tokens": totals["input_tokens"],
            "total_output_tokens": totals["output_tokens"],
            "mean_ttft_ms": totals["ttft_ns"] / max(1, totals["completed"]) / 1e6,
            "mean_tpot_ms": totals["tpot_ns"] / max(1, totals["with_tpot"]) / 1e6,
            "mean_e2el_ms": totals["e2el_ns"] / max(1, totals["completed"]) / 1e6,
        }

    def _count(self, arrived: events.RequestArrived, ended: events.RequestEnded) -> None:
        self._last_end_ns = ended.time_ns
        if ended.outcome != "completed" or ended.first_token_ns is None:
            self._totals.update(failed=1, rejected=int(ended.outcome == "rejected"))
            return
        self._totals.update(
            completed=1,
            input_tokens=arrived.input_tokens,
            output_tokens=len(ended.tokens),
            ttft_ns=ended.first_token_ns - arrived.time_ns,
            e2el_ns=ended.time_ns - arrived.time_ns,
        )
        if len(ended.tokens) > 1:
            self._totals.update(with_tpot=1, tpot_ns=(ended.time_ns - ended.first_token_ns) // (len(ended.tokens) - 1))
