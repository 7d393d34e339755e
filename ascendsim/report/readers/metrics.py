"""The serving metrics have the names and the definitions of `vllm bench serve --save-result`."""

import math
from collections import Counter
from collections.abc import Sequence

from ascendsim import events

LATENCIES = ("ttft", "tpot", "itl", "e2el")
_BINS_PER_E = 2000


class _Latencies:
    """Latencies are counted in bins that are 0.05% wide, so that memory does not grow with the run."""

    def __init__(self) -> None:
        self._bins: Counter[int] = Counter()
        self._count, self._sum, self._squares = 0, 0.0, 0.0

    def add(self, nanoseconds: float, times: int = 1) -> None:
        self._bins[round(math.log(nanoseconds or 1) * _BINS_PER_E)] += times
        self._count += times
        self._sum += nanoseconds * times
        self._squares += nanoseconds**2 * times

    def add_all(self, nanoseconds: Sequence[int]) -> None:
        for value, times in Counter(nanoseconds).items():
            self.add(value, times)

    def summary_ms(self) -> dict[str, float]:
        mean = self._sum / max(1, self._count)
        deviation = math.sqrt(max(0, self._squares / max(1, self._count) - mean**2))
        figures = {"mean": mean, "median": self._quantile(0.5), "std": deviation, "p99": self._quantile(0.99)}
        return {name: value / 1e6 for name, value in figures.items()}

    def _quantile(self, share: float) -> float:
        index, weight = divmod(share * (self._count - 1), 1)
        return (1 - weight) * self._nth(index) + weight * self._nth(index + 1) if self._count else 0

    def _nth(self, index: float) -> float:
        for key in sorted(self._bins):
            if (index := index - self._bins[key]) < 0:
                break
        return math.exp(key / _BINS_PER_E)


class Metrics:
    """This class computes a run's throughput and latencies from its events, as `vllm bench serve` does."""

    def __init__(self) -> None:
        self._arrivals: dict[int, events.RequestArrived] = {}
        self._first_arrival_ns: int | None = None
        self._last_end_ns = 0
        self._totals: Counter[str] = Counter()
        self._latencies = {name: _Latencies() for name in LATENCIES}

    def on(self, event: events.Event) -> None:
        match event:
            case events.RequestArrived() if event.request >= 0:
                self._arrivals[event.request] = event
                self._first_arrival_ns = event.time_ns if self._first_arrival_ns is None else self._first_arrival_ns
            case events.RequestEnded() if event.request >= 0:
                self._count(self._arrivals.pop(event.request), event)

    def result(self, good_requests: int | None = None) -> dict[str, float]:
        """Return the metrics. `good_requests` have met the scenario's SLO, if it has one."""
        totals = self._totals
        duration_s = max(0, self._last_end_ns - (self._first_arrival_ns or 0)) / events.SECOND
        per_s = 1 / duration_s if duration_s else 0
        return {
            "completed": totals["completed"],
            "failed": totals["failed"],
            "rejected": totals["rejected"],
            "duration": duration_s,
            "total_input_tokens": totals["input"],
            "total_output_tokens": totals["output"],
            "request_throughput": totals["completed"] * per_s,
            **({} if good_requests is None else {"request_goodput": good_requests * per_s}),
            "output_throughput": totals["output"] * per_s,
            "total_token_throughput": (totals["input"] + totals["output"]) * per_s,
        } | {
            f"{figure}_{name}_ms": value
            for name, latencies in self._latencies.items()
            for figure, value in latencies.summary_ms().items()
        }

    def _count(self, arrived: events.RequestArrived, ended: events.RequestEnded) -> None:
        self._last_end_ns = ended.time_ns
        if ended.outcome != "completed" or ended.first_token_ns is None:
            self._totals.update(failed=1, rejected=int(ended.outcome == "rejected"))
            return
        self._totals.update(completed=1, input=arrived.input_tokens, output=len(ended.tokens))
        self._latencies["ttft"].add(ended.first_token_ns - arrived.time_ns)
        self._latencies["e2el"].add(ended.time_ns - arrived.time_ns)
        if len(ended.tokens) > 1:
            self._latencies["tpot"].add((ended.time_ns - ended.first_token_ns) / (len(ended.tokens) - 1))
        self._latencies["itl"].add_all(ended.gaps_ns)
