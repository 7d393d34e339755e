"""The check `slo` holds when enough of the requests stay within the scenario's limits for TTFT and TPOT."""

import math
from array import array
from collections.abc import Iterator, Mapping

from ascendsim import events
from ascendsim.findings import Details, Finding


class SLOMissed(Details, check="slo", code="slo-missed", cause=("metric",)):
    metric: str
    percentile: float
    limit_ms: float
    found_ms: float | None  # With None, too many requests have failed.
    timing: str

    def describe(self) -> str:
        name = f"P{self.percentile:g} {self.metric.upper()}"
        if self.found_ms is None:
            return f"too many requests have failed for the {name} to be within {self.limit_ms:g} ms"
        return f"the {name} is {self.found_ms:.1f} ms ({self.timing}), and the SLO allows {self.limit_ms:g} ms"


class SLOCheck:
    """A request that fails misses every limit. One whose client hangs up does not count."""

    def __init__(self, limits_ms: Mapping[str, float], percentile: float, timing: str) -> None:
        self._limits_ms, self._percentile, self._timing = limits_ms, percentile, timing
        self._arrived_ns: dict[int, int] = {}
        self._found_ms = {metric: array("d") for metric in limits_ms}
        self._last_ns = 0
        self.good_requests = 0  # These have stayed within every limit.

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.RequestArrived) and event.request >= 0:
            self._arrived_ns[event.request] = event.time_ns
        elif isinstance(event, events.RequestEnded) and event.request >= 0:
            arrived_ns, self._last_ns = self._arrived_ns.pop(event.request), event.time_ns
            own_ms = {"ttft": math.inf, "tpot": math.inf}
            if event.outcome == "completed" and event.first_token_ns is not None:
                each_ns = (event.time_ns - event.first_token_ns) / max(1, len(event.tokens) - 1)
                own_ms = {"ttft": (event.first_token_ns - arrived_ns) / 1e6, "tpot": each_ns / 1e6}
            for metric, values in self._found_ms.items() if event.outcome != "aborted" else ():
                values.append(own_ms[metric])
            self.good_requests += all(own_ms[metric] <= limit for metric, limit in self._limits_ms.items())

    def findings(self) -> Iterator[Finding]:
        for metric, values in self._found_ms.items():
            rank = math.ceil(len(values) * self._percentile / 100)
            if values and (found_ms := sorted(values)[rank - 1]) > self._limits_ms[metric]:
                figures = self._percentile, self._limits_ms[metric], found_ms if found_ms < math.inf else None
                yield Finding.at(self._last_ns, None, SLOMissed(metric, *figures, self._timing))
