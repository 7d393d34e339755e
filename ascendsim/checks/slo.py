"""The check `slo` holds when enough of the requests stay within the scenario's limits for TTFT and TPOT."""

import math
from array import array
from collections.abc import Iterator, Mapping

from ascendsim import events
from ascendsim.findings import Details, Finding


class SLOMissed(Details, check="slo", code="slo-missed", cause=("metric",)):
    """The chosen percentile of TTFT or TPOT is over the scenario's limit."""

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
    """This check collects each request's TTFT and TPOT, and compares a percentile of them with the limits.

    A request that fails misses every limit. A request whose client hangs up does not count.
    """

    def __init__(self, limits_ms: Mapping[str, float], percentile: float, timing: str) -> None:
        self._limits_ms = limits_ms
        self._percentile = percentile
        self._timing = timing
        self._arrived_ns: dict[int, int] = {}
        self._found_ms = {metric: array("d") for metric in limits_ms}
        self._last_ns = 0
        self.good_requests = 0  # These have stayed within every limit.

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.RequestArrived) and event.request >= 0:
            self._arrived_ns[event.request] = event.time_ns
        elif isinstance(event, events.RequestEnded) and event.request >= 0:
            self._last_ns = event.time_ns
            own_ms = _latencies_ms(event, self._arrived_ns.pop(event.request))
            if event.outcome != "aborted":
                for metric, values in self._found_ms.items():
                    values.append(own_ms[metric])
            self.good_requests += all(own_ms[metric] <= limit for metric, limit in self._limits_ms.items())

    def findings(self) -> Iterator[Finding]:
        for metric, values in self._found_ms.items():
            if not values:
                continue
            rank = math.ceil(len(values) * self._percentile / 100)
            found_ms = sorted(values)[rank - 1]
            if found_ms > self._limits_ms[metric]:
                details = SLOMissed(
                    metric=metric,
                    percentile=self._percentile,
                    limit_ms=self._limits_ms[metric],
                    found_ms=found_ms if found_ms < math.inf else None,
                    timing=self._timing,
                )
                yield Finding.at(self._last_ns, None, details)


def _latencies_ms(ended: events.RequestEnded, arrived_ns: int) -> dict[str, float]:
    """Return a request's TTFT and TPOT. Both are infinite if it did not complete."""
    if ended.outcome != "completed" or ended.first_token_ns is None:
        return {"ttft": math.inf, "tpot": math.inf}
    ttft_ns = ended.first_token_ns - arrived_ns
    tpot_ns = (ended.time_ns - ended.first_token_ns) / max(1, len(ended.tokens) - 1)
    return {"ttft": ttft_ns / 1e6, "tpot": tpot_ns / 1e6}
