"""The check `budget` holds when the usual steady decode step stays within the scenario's limits."""

from collections.abc import Iterator, Mapping

from ascendsim import events
from ascendsim.checks.steady import SteadySteps
from ascendsim.findings import Details, Finding

_LINES_SHOWN = 12


class OverBudget(Details, check="budget", code="over-budget", cause=("kind",)):
    """A steady decode step does one kind of work more often than the scenario's `budget` allows."""

    kind: str
    count: int
    limit: int
    sites: tuple[str, ...]  # The likeliest line comes first.

    def describe(self) -> str:
        headline = f"a steady decode step has {self.count} {self.kind}, and the budget is {self.limit}"
        return "\n".join([headline, *self.sites])


class BudgetCheck:
    """This check compares each instance's most common steady decode step with the scenario's limits."""

    def __init__(self, limits: Mapping[str, int]) -> None:
        self._limits = limits
        self.steady = SteadySteps()

    def on(self, event: events.Event) -> None:
        self.steady.on(event)

    def findings(self) -> Iterator[Finding]:
        for instance, usual in self.steady.usual().items():
            step = usual.first
            counts = dict(step.counts)
            for kind, limit in self._limits.items():
                count = counts.get(kind, 0)
                if count <= limit:
                    continue
                sites = _likeliest_first(step, kind)
                lines = [f"{times} x {site.op} at {site.where}: {site.source}" for site, times in sites[:_LINES_SHOWN]]
                details = OverBudget(kind, count, limit, tuple(lines))
                where = sites[0][0].where if sites else None
                yield Finding.at(step.time_ns, instance, details, where)


def _likeliest_first(step: events.StepTimed, kind: str) -> list[tuple[events.Site, int]]:
    """Return the step's lines that do this kind of work, each with its count.

    We cannot know which line broke the budget. A line that hides its cost is likelier than an explicit synchronize,
    and a line that has a hint is likelier than one without.
    """
    hinted = {hint.site for hint in step.hints}
    sites = [(site, times) for site, times in reversed(step.sites) if site.kind == kind]
    sites.sort(key=lambda entry: ("ynchronize" in entry[0].op, entry[0] not in hinted))
    if kind == "python_lines":
        sites.sort(key=lambda entry: -entry[1])
    return sites
