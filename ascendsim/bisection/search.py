"""This module follows one finding through a history."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from ascendsim.bisection.history import History
from ascendsim.errors import AscendsimError, TargetError
from ascendsim.findings import Finding
from ascendsim.report.bisection import BisectReport, Edge, Step
from ascendsim.report.output.junit import summary
from ascendsim.report.report import Report

State = Literal["good", "bad", "skipped"]


def narrow(targets: Sequence[str], first: State, judge: Callable[[str], State]) -> list[str]:
    """Bisect targets whose first has the state `first`, and whose last has the other state.

    Return the last target in the first state, the skipped targets after it, and the first target in the other state.
    """
    low, high = 0, len(targets) - 1
    skipped: set[int] = set()
    while untried := [index for index in range(low + 1, high) if index not in skipped]:
        # What is broken mostly stays so for a while, so the next try is far from all that is known.
        index = max(untried, key=lambda each: min(abs(each - known) for known in (low, high, *skipped)))
        state = judge(targets[index])
        if state == "skipped":
            skipped.add(index)
        elif state == first:
            low = index
        else:
            high = index
    return list(targets[low : high + 1])


class Search:
    """A search runs one scenario on several targets, to find where a finding came and where it went."""

    def __init__(self, history: History, run: Callable[[str], Report], progress: Callable[[str], None]) -> None:
        self._history = history
        self._run = run
        self._progress = progress
        self._steps: dict[str, Step] = {}
        self._refusing: set[str] = set()

    def follow(self, bad: str, goods: Sequence[str], wanted: str | None) -> BisectReport:
        """Bisect on both sides of `bad`. `wanted` is a check or a code. By default, follow the first error."""
        history = self._history
        bad = history.target(bad)
        goods = [history.target(each) for each in goods]
        self._progress(f"Trying {history.describe(bad)}")
        report = self._run(bad)
        self._finding = _chosen(report, wanted)
        self._tolerated = {each.identity("cause") for each in report.findings if each.check in ("race", "leak")}
        self._steps[bad] = Step(bad, history.describe(bad), "bad", summary(report))
        for good in goods:
            self._require_good(good)
        earlier = [each for each in goods if history.is_before(each, bad)]
        later = [each for each in goods if each not in earlier]
        oldest, newest = history.ends()
        if not earlier and oldest and history.is_before(oldest, bad):
            earlier = [oldest]
        if not later and history.is_before(bad, newest):
            later = [newest]
        came = self._edge(earlier[0], bad, far=earlier[0]) if earlier else None
        went = self._edge(bad, later[0], far=later[0]) if later else None
        base = replace(report, findings=[self._finding], unsupported=[])
        return BisectReport(**vars(base), came=came, went=went, steps=list(self._steps.values()))

    def _require_good(self, target: str) -> None:
        """Check that a target which the user calls good lacks the finding.

        Its other findings are tolerated from now on, so they are no reason to skip another target.
        """
        self._progress(f"Trying {self._history.describe(target)}")
        report = self._run(target)
        found = {each.identity("cause") for each in report.findings}
        if self._finding.identity("cause") in found:
            raise AscendsimError("it has the finding too", "Name a target without it as --good.", target)
        if report.verdict == "unsupported":
            raise AscendsimError(f"it cannot be judged ({summary(report)})", "Name another target as --good.", target)
        self._tolerated |= found
        self._steps[target] = Step(target, self._history.describe(target), "good", summary(report))

    def _edge(self, earlier: str, later: str, far: str) -> Edge | None:
        """Find where the state changes. The far end may have the finding too, or may itself have to be skipped."""
        targets = self._history.between(earlier, later)
        if self._judge(far) == "bad":
            return None
        left = narrow(targets, "good" if far == earlier else "bad", self._judge)
        if self._judge(far) == "skipped" and far in left:
            # None is good on this side. But one that refuses the scenario cannot have the finding either.
            refusing = [index for index, each in enumerate(left) if each in self._refusing]
            if not refusing:
                return None
            left = left[refusing[-1] :] if far == earlier else left[: refusing[0] + 1]
        before, *rest = left
        return Edge(before, rest, [self._history.describe(each) for each in rest])

    def _judge(self, target: str) -> State:
        """Return a target's state. Each target runs only once."""
        if target not in self._steps:
            self._progress(f"Trying {self._history.describe(target)}")
            try:
                report = self._run(target)
                state, outcome = self._state_of(report), summary(report)
                if report.verdict == "refused":
                    self._refusing.add(target)
            except TargetError as error:
                state, outcome = "skipped", error.problem
            self._steps[target] = Step(target, self._history.describe(target), state, outcome)
        return self._steps[target].state

    def _state_of(self, report: Report) -> State:
        """Return "skipped" if a gap or another error may have hidden the finding, else "good" or "bad"."""
        if self._finding.identity("cause") in {each.identity("cause") for each in report.findings}:
            return "bad"
        errors = {each.identity("cause") for each in report.findings if each.severity == "error"}
        has_finished = report.metrics.get("completed") and not report.metrics.get("failed")
        return "good" if not report.unsupported and (errors <= self._tolerated or has_finished) else "skipped"


def _chosen(report: Report, wanted: str | None) -> Finding:
    """Return the finding to follow: the first with the wanted check or code, or else the first error."""
    found = [each for each in report.findings if not each.follows_from]
    if wanted:
        fitting = [each for each in found if wanted in (each.check, each.code)]
    else:
        fitting = [each for each in found if each.severity == "error"]
    if not fitting:
        codes = ", ".join(dict.fromkeys(each.code for each in found))
        remedy = f"Choose one with --finding: {codes}." if codes else "Name a target that fails as --bad."
        raise AscendsimError(f"it has no such finding to follow ({summary(report)})", remedy, report.target)
    return fitting[0]
