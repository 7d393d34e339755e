"""This module follows one finding through a history."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from ascendsim.bisection.history import History
from ascendsim.errors import AscendsimError, TargetError
from ascendsim.findings import Finding, by_crash
from ascendsim.report.bisection import BisectReport, Edge, Step
from ascendsim.report.output.junit import summary
from ascendsim.report.report import Report

State = Literal["good", "bad", "skipped"]


def narrow(targets: Sequence[str], first: State, judge: Callable[[str], State]) -> list[str]:
    """Return the last target that is as the first one, the skipped ones after it, and the first of the other state."""
    low, high, skipped = 0, len(targets) - 1, set[int]()
    while untried := [index for index in range(low + 1, high) if index not in skipped]:
        # What is broken mostly stays so for a while, so the next try is far from all that is known.
        index = max(untried, key=lambda each: min(abs(each - known) for known in (low, high, *skipped)))
        if (state := judge(targets[index])) == "skipped":
            skipped.add(index)
        else:
            low, high = (index, high) if state == first else (low, index)
    return list(targets[low : high + 1])


class Search:
    def __init__(self, history: History, run: Callable[[str], Report], progress: Callable[[str], None]) -> None:
        self._history, self._run, self._progress = history, run, progress
        self._steps: dict[str, Step] = {}
        self._refusing: set[str] = set()

    def follow(self, bad: str, goods: Sequence[str], wanted: str | None) -> BisectReport:
        history = self._history
        bad, goods = history.target(bad), [history.target(each) for each in goods]
        self._progress(f"Trying {history.describe(bad)}")
        report = self._run(bad)
        self._finding = _chosen(report, wanted)
        self._tolerated = {each.identity("cause") for each in report.findings if each.check in ("race", "leak")}
        self._steps[bad] = Step(bad, history.describe(bad), "bad", summary(report))
        for good in goods:
            self._require_good(good)
        earlier = [each for each in goods if history.is_before(each, bad)]
        later, (oldest, newest) = [each for each in goods if each not in earlier], history.ends()
        earlier = earlier or ([oldest] if oldest and history.is_before(oldest, bad) else [])
        later = later or ([newest] if history.is_before(bad, newest) else [])
        came = self._edge(earlier[0], bad, earlier[0]) if earlier else None
        went = self._edge(bad, later[0], later[0]) if later else None
        base = replace(report, findings=[self._finding], unsupported=[])
        return BisectReport(**vars(base), came=came, went=went, steps=list(self._steps.values()))

    def _require_good(self, target: str) -> None:
        """Whatever else is wrong with a target that the user calls good is no reason to skip another one."""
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
            if not (refusing := [at for at, each in enumerate(left) if each in self._refusing]):
                return None
            left = left[refusing[-1] :] if far == earlier else left[: refusing[0] + 1]
        before, *rest = left
        return Edge(before, rest, [self._history.describe(each) for each in rest])

    def _judge(self, target: str) -> State:
        if target not in self._steps:
            self._progress(f"Trying {self._history.describe(target)}")
            try:
                state, outcome = self._state_of(report := self._run(target)), summary(report)
                self._refusing |= {target} if report.verdict == "refused" else set()
            except TargetError as error:
                state, outcome = "skipped", error.problem
            self._steps[target] = Step(target, self._history.describe(target), state, outcome)
        return self._steps[target].state

    def _state_of(self, report: Report) -> State:
        if self._finding.identity("cause") in {each.identity("cause") for each in report.findings}:
            return "bad"
        errors = {each.identity("cause") for each in report.findings if each.severity == "error"}
        has_finished = report.metrics.get("completed") and not report.metrics.get("failed")
        return "good" if not report.unsupported and (errors <= self._tolerated or has_finished) else "skipped"


def _chosen(report: Report, wanted: str | None) -> Finding:
    found = [each for each, _ in by_crash(report.findings)]
    fitting = [each for each in found if wanted in (each.check, each.code) or (not wanted and each.severity == "error")]
    if not fitting:
        codes = ", ".join(dict.fromkeys(each.code for each in found))
        remedy = f"Choose one with --finding: {codes}." if codes else "Name a target that fails as --bad."
        raise AscendsimError(f"it has no such finding to follow ({summary(report)})", remedy, report.target)
    return fitting[0]
