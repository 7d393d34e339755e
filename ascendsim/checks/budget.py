"""The check `budget` holds when the usual steady decode step stays within the scenario's limits."""

from collections.abc import Iterator, Mapping

from ascendsim import events
from ascendsim.checks.steady import SteadySteps
from ascendsim.findings import Details, Finding

_LINES_SHOWN = 12


class OverBudget(Details, check="budget", code="over-budget", cause=("kind",)):
    kind: str
    count: int
    limit: int
    sites: tuple[str, ...]  # The likeliest line comes first.

    def describe(self) -> str:
        return "\n".join(
            [f"a steady decode step has {self.count} {self.kind}, and the budget is {self.limit}", *self.sites]
        )


class BudgetCheck:
    def __init__(self, limits: Mapping[str, int]) -> None:
        self._limits, self.steady = limits, SteadySteps()

    def on(self, event: events.Event) -> None:
        self.steady.on(event)

    def findings(self) -> Iterator[Finding]:
        for instance, usual in self.steady.usual().items():
            step = usual.first
            for kind, limit in self._limits.items():
                if (count := dict(step.counts).get(kind, 0)) <= limit:
                    continue
                # Which line is the one too many cannot be known. One that only hides its cost is the likeliest.
                hinted = {hint.site for hint in step.hints}
                sites = [(site, times) for site, times in reversed(step.sites) if site.kind == kind]
                sites.sort(key=lambda entry: ("ynchronize" in entry[0].op, entry[0] not in hinted))
                if kind == "python_lines":
                    sites.sort(key=lambda entry: -entry[1])
                lines = [f"{times} x {site.op} at {site.where}: {site.source}" for site, times in sites[:_LINES_SHOWN]]
                details = OverBudget(kind, count, limit, tuple(lines))
                yield Finding.at(step.time_ns, instance, details, sites[0][0].where if sites else None)
