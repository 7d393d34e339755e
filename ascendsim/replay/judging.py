"""This module gives a run's events to the checks and the readers, and makes the report of their results."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from ascendsim.checks import CHECKS
from ascendsim.checks.budget import BudgetCheck
from ascendsim.checks.check import Check
from ascendsim.checks.consequences import with_consequences
from ascendsim.checks.logged import LoggedErrors
from ascendsim.checks.race import Race
from ascendsim.checks.slo import SLOCheck
from ascendsim.checks.stories.past import Past
from ascendsim.checks.stories.telling import with_story
from ascendsim.checks.unchecked import Unchecked
from ascendsim.events import Event
from ascendsim.findings import Finding, Gap, verdict_of
from ascendsim.launch.setup import Setup
from ascendsim.replay.cut_ranks import CutRanks
from ascendsim.replay.simulation_limits import within_limits
from ascendsim.replay.sources import with_sources
from ascendsim.report.readers.capacity import Capacities
from ascendsim.report.readers.metrics import Metrics
from ascendsim.report.readers.public_events import PublicEvents
from ascendsim.report.readers.tally import Tally
from ascendsim.report.report import Report, Timing
from ascendsim.scenario.schema import SLO, source_of

Observer = Callable[[Event], None]
_UNEXPANDED = "The scenario ran as written. `ascendsim matrix` runs the cells of its `matrix`."


class Judge:
    """A judge reads the events of one run as they come."""

    def __init__(
        self, setup: Setup, observers: tuple[Observer, ...], setups: Mapping[str, Setup] | None = None
    ) -> None:
        """`setups` has the instances that are not in the scenario, because a user's own program starts them."""
        scenario, self._setup, self._setups = setup.scenario, setup, {} if setups is None else setups
        self._tally, self._metrics, self._capacities = Tally(), Metrics(), Capacities()
        self._unchecked, self._logged = Unchecked(), LoggedErrors()
        self._timing = _timing_of(setup)
        self._slo = _slo_check(scenario.slo, self._timing) if scenario.slo else None
        self._budget = BudgetCheck(scenario.budget.model_dump(exclude_none=True) if scenario.budget else {})
        self._checks: list[Check] = [check() for check in CHECKS]
        if self._slo:
            self._checks.append(self._slo)
        self._checks.append(self._budget)
        readers = self._unchecked.on, self._tally.on, self._metrics.on, self._capacities.on, self._logged.on
        self._past, self._events = Past(), PublicEvents()
        self._observers: list[Observer] = [self._events.on] if setup.watch.events else []
        self._observers += [self._past.on, *readers, *(check.on for check in self._checks), *observers]
        self._cut_ranks = None
        if setup.uncut and setup.cut and setup.cut.shares:
            self._cut_ranks = CutRanks(setup.uncut, setup.cut)
            self._observers.append(self._cut_ranks.on)

    def on(self, event: Event) -> None:
        for observer in self._observers:
            observer(event)

    def report(self, blank: Report) -> Report:
        """Fill in a blank report. Call this once, after the last event."""
        setup, tally = self._setup, self._tally
        findings, gaps = self._results()
        verdict = verdict_of(findings, gaps)
        notes = [*setup.notes, *tally.notes]
        if setup.scenario.matrix and not source_of(setup.scenario).overridden:
            notes.append(_UNEXPANDED)
        return replace(
            blank,
            verdict=verdict,
            unchecked=list(self._unchecked.items(self._checks)) if verdict == "pass" else [],
            target=setup.target.name,
            vllm=str(setup.target.vllm_version),
            digest=tally.digest(findings),
            findings=findings,
            unsupported=gaps,
            sockets=tally.sockets(),
            metrics=self._metrics.result(self._slo.good_requests if self._slo else None),
            kv_blocks=tally.kv_blocks,
            capacity=self._capacities.result(),
            pools=tally.pools,
            logs=tally.logs,
            timing=self._timing,
            notes=notes,
            events=self._events.result(),
        )

    def _results(self) -> tuple[list[Finding], list[Gap]]:
        findings, doubts = self._of_the_cut_ranks()
        gaps = [*self._tally.gaps, *doubts]
        if self._setup.scenario.budget and not self._budget.steady.usual() and not gaps:
            gaps.append(Gap("a `budget` for a run with no steady decode step. Ask for more output tokens"))
        for check in self._checks:
            findings += check.findings()
        if self._setup.backend == "sim":
            findings, doubts = within_limits(findings, lambda name: self._setups.get(name, self._setup))
            gaps += doubts
        findings = with_consequences(sorted(findings, key=_rank))
        told = (with_story(self._logged.shown_with(finding), self._past) for finding in findings)
        return [with_sources(finding, self._setup) for finding in told], gaps

    def _of_the_cut_ranks(self) -> tuple[list[Finding], list[Gap]]:
        if self._cut_ranks is None:
            return [], []
        for claim in list(self._cut_ranks.device_claims()):
            self.on(claim)
        return self._cut_ranks.judge()


def _rank(finding: Finding) -> tuple[str, bool, float, bool]:
    """Order the findings: errors first, and then by time. A race on bookkeeping comes last, as it mostly ends well."""
    race = finding.details
    is_a_risk = isinstance(race, Race) and not race.may_change_kv
    return finding.severity, is_a_risk, finding.time_s, finding.check == "start"


def _timing_of(setup: Setup) -> Timing:
    if setup.backend != "sim":
        return "measured"
    return "calibrated" if "benchmark" in setup.device.fitted_to else "estimated"


def _slo_check(slo: SLO, timing: Timing) -> SLOCheck:
    given_ms = {"ttft": slo.ttft_ms, "tpot": slo.tpot_ms}
    return SLOCheck({metric: limit for metric, limit in given_ms.items() if limit}, slo.percentile, timing)
