"""Runs cases, each from a snapshot of its cluster."""

from collections import Counter
from dataclasses import dataclass, field, replace

from ascendsim import events
from ascendsim.crew.crew import Bench
from ascendsim.errors import AscendsimError
from ascendsim.fuzz.cases import Case
from ascendsim.protocol import Watch
from ascendsim.replay import Options, blank_report, play, prepare
from ascendsim.report.matrix import gist
from ascendsim.report.report import Finding, Gap, Report
from ascendsim.scenario.schema import Scenario
from ascendsim.scenario.workload import plan_traffic
from ascendsim.sim.snapshots import Snapshot

_SNAPSHOTS_KEPT = 4

Symptom = tuple[str, str]  # a check, and its line or else the gist of its message


@dataclass
class Seen:
    """What a run did, as far as drawing and grouping need it."""

    fired: Counter[str] = field(default_factory=Counter)
    moves: Counter[str] = field(default_factory=Counter)
    block_size: int = 1

    def on(self, event: events.Event) -> None:
        match event:
            case events.FaultInjected():
                self.fired[event.kind] += 1
            case events.MoveStarted():
                self.moves[event.kind] += 1
            case events.InstanceReady():
                self.block_size = max(self.block_size, event.block_size)


@dataclass(frozen=True)
class Outcome:
    case: Case
    report: Report
    seen: Seen

    @property
    def finding(self) -> Finding | None:
        """The first error. Later ones mostly follow from it."""
        return next((each for each in self.report.findings if each.severity == "error"), None)

    @property
    def symptom(self) -> Symptom | None:
        if (first := self.finding) is None:
            return None
        exact = first.where and first.check != "request-error"  # whose line is only the likeliest cause
        return first.check, str(first.where) if exact else gist(first.message.partition(". The instance logged")[0])


@dataclass(frozen=True)
class Subject:
    """What all the cases of one campaign have in common."""

    scenario: Scenario
    options: Options
    snapshots: bool = True
    block_size: int = 128

    def play(self, bench: Bench, case: Case) -> Outcome:
        if "stage" not in bench.kept:
            bench.kept["stage"] = _Stage(self, bench)
        stage: _Stage = bench.kept["stage"]
        return stage.play(self, case)


class _Stage:
    def __init__(self, subject: Subject, bench: Bench) -> None:
        self._servers = bench.servers
        self._options = replace(subject.options, progress=bench.progress, watch=Watch(coverage=True))
        self._setup = prepare(subject.scenario, self._options)[0]
        self._blank = replace(blank_report(subject.scenario, self._options), unsupported=[])
        self._snapshots: dict[tuple[object, ...], Snapshot] = {}

    def play(self, subject: Subject, case: Case) -> Outcome:
        scenario, seen = case.scenario(subject.scenario, subject.block_size), Seen()
        traffic = plan_traffic(scenario, self._setup.model.text_tokens)
        snapshot = self._snapshot(case) if subject.snapshots else None
        setup = replace(self._setup, scenario=scenario, sample=traffic.sample, snapshot=snapshot)
        blank = replace(self._blank, seed=case.seed, runner=case.runner)
        options = replace(self._options, observers=(seen.on, *subject.options.observers))
        try:
            report = play(blank, setup, traffic, options, self._servers)
        except AscendsimError:
            raise
        except Exception as error:  # a fault of ours costs one seed
            self.close()
            report = replace(blank, unsupported=[Gap(f"this run: ascendsim itself failed with {error!r}")])
        return Outcome(case, report, seen)

    def close(self) -> None:
        while self._snapshots:
            self._snapshots.popitem()[1].close()

    def _snapshot(self, case: Case) -> Snapshot:
        key = case.size, case.runner
        known = key in self._snapshots
        self._snapshots[key] = self._snapshots.pop(key) if known else Snapshot(self._servers.scratch)
        if len(self._snapshots) > _SNAPSHOTS_KEPT:
            self._snapshots.pop(next(iter(self._snapshots))).close()
        return self._snapshots[key]
