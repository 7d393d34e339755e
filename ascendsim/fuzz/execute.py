"""This module runs cases, each from a snapshot of its cluster."""

from collections import Counter
from dataclasses import dataclass, field, replace

from ascendsim import events
from ascendsim.checks.request_error import RequestFailed
from ascendsim.errors import AscendsimError
from ascendsim.findings import Finding, Gap, Identity
from ascendsim.fuzz.cases import Case
from ascendsim.parallel.executor import JobContext
from ascendsim.protocol.messages import Watch
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import as_run, blank_report, find_inputs, prepare
from ascendsim.replay.running import open_backend, repeatable, run_prepared
from ascendsim.report.report import Report
from ascendsim.scenario.schema import Scenario
from ascendsim.scenario.workload import plan_traffic
from ascendsim.sim.snapshots import Snapshot

_SNAPSHOTS_KEPT = 4

Symptom = Identity  # Failures with equal symptoms may have one cause.


@dataclass
class Seen:
    """This class records what a run did, as far as generating and grouping cases need it."""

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
    """An outcome is a case, with the report of its run."""

    case: Case
    report: Report
    seen: Seen
    no_snapshot: str | None = None  # This says why the cluster had to boot, although it has booted before.

    @property
    def finding(self) -> Finding | None:
        """Return the first error. A race comes last, because the light runner cannot show one."""
        errors = [each for each in self.report.findings if each.severity == "error" and not each.follows_from]
        return min(errors, key=lambda each: (each.check == "race", each.time_s), default=None)

    @property
    def has_line(self) -> bool:
        """Return whether the symptom names the line at fault. A failed request's line is only the likeliest one."""
        return bool(self.finding and self.finding.where and not isinstance(self.finding.details, RequestFailed))

    @property
    def symptom(self) -> Symptom | None:
        if (first := self.finding) is None:
            return None
        if isinstance(first.details, RequestFailed):
            return first.code, first.details.reason
        if first.check == "response":  # A proxy has other code for each form of request.
            return first.code, self.case.prompt if self.case.stream else "not streamed"
        return first.identity("line")


@dataclass(frozen=True)
class FuzzTarget:
    """A fuzz target holds what all the cases of one campaign have in common."""

    scenario: Scenario
    options: Options
    snapshots: bool = True
    block_size: int = 128

    def run_case(self, job_context: JobContext, case: Case) -> Outcome:
        if "runner" not in job_context.kept:
            job_context.kept["runner"] = _CaseRunner(self, job_context)
        runner: _CaseRunner = job_context.kept["runner"]
        return runner.run_case(self, case)


class _CaseRunner:
    """A case runner makes the runs of one job, and keeps the snapshots that they start from."""

    def __init__(self, fuzz_target: FuzzTarget, job_context: JobContext) -> None:
        self._servers = job_context.servers
        watch = Watch(coverage=fuzz_target.options.watch.coverage or "connectors")
        self._options = replace(fuzz_target.options, progress=job_context.progress, watch=watch, jobs=1)
        self._inputs = find_inputs(fuzz_target.scenario, self._options)
        self._setup = replace(prepare(fuzz_target.scenario, self._options, self._inputs), most_requests=None)
        self._blank = replace(blank_report(fuzz_target.scenario, self._options, self._inputs), unsupported=[])
        self._snapshots: dict[tuple[object, ...], Snapshot] = {}

    def run_case(self, fuzz_target: FuzzTarget, case: Case) -> Outcome:
        scenario, seen = case.scenario(fuzz_target.scenario, fuzz_target.block_size), Seen()
        scenario, _, _ = as_run(scenario, self._setup.target, self._inputs, self._setup.backend)
        blank = replace(self._blank, seed=case.seed, runner=case.runner)

        def attempt(options: Options) -> Report:
            traffic = plan_traffic(scenario, self._setup.model.text_tokens)
            setup = replace(self._setup, scenario=scenario, sample=traffic.sample)
            boots_alike = fuzz_target.snapshots and not any(fault.kind == "native-error" for fault in scenario.faults)
            backend = open_backend(setup, self._servers, self._snapshot(case) if boots_alike else None)
            try:
                return run_prepared(blank, setup, traffic, options, backend)
            except Exception:
                self.close()
                raise

        options = replace(self._options, observers=(seen.on, *fuzz_target.options.observers))
        try:
            report = repeatable(attempt, options, self._servers)
        except AscendsimError:
            raise
        except Exception as error:  # A fault of ours costs one seed.
            report = replace(blank, unsupported=[Gap.of_crash(error)])
        snapshot = self._snapshots.get((case.size, case.runner))
        return Outcome(case, report, seen, snapshot.obstacle if snapshot else None)

    def close(self) -> None:
        while self._snapshots:
            self._snapshots.popitem()[1].close()

    def _snapshot(self, case: Case) -> Snapshot:
        """Return the snapshot for a case's cluster. The one that was not used for the longest time makes room."""
        key = case.size, case.runner
        known = key in self._snapshots
        self._snapshots[key] = self._snapshots.pop(key) if known else Snapshot(self._servers.scratch)
        if len(self._snapshots) > _SNAPSHOTS_KEPT:
            self._snapshots.pop(next(iter(self._snapshots))).close()
        return self._snapshots[key]
