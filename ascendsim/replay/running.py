"""This module replays one scenario: scenario -> driver -> backend -> event log -> checks -> report."""

import itertools
import os
from collections.abc import Callable
from dataclasses import replace

from ascendsim.checks import CHECKS
from ascendsim.checks.budget import BudgetCheck
from ascendsim.checks.consequences import with_consequences
from ascendsim.checks.logged import LoggedErrors
from ascendsim.checks.slo import SLOCheck
from ascendsim.checks.unchecked import Unchecked
from ascendsim.driver.driver import Driver
from ascendsim.events import Event
from ascendsim.findings import Finding, Gap, verdict_of
from ascendsim.interfaces import Backend
from ascendsim.launch.setup import Setup
from ascendsim.replay.cut_ranks import CutRanks
from ascendsim.replay.options import Options, _command, with_options
from ascendsim.replay.preparing import blank_report, prepare
from ascendsim.replay.simulation_limits import without_our_doing
from ascendsim.report.readers.capacity import Capacities
from ascendsim.report.readers.metrics import Metrics
from ascendsim.report.readers.tally import Tally
from ascendsim.report.report import Report, Timing
from ascendsim.scenario.cluster import plan_cluster
from ascendsim.scenario.loading import load
from ascendsim.scenario.schema import SLO, RunnerName, Scenario, source_of
from ascendsim.scenario.workload import Traffic
from ascendsim.sim.backend import SimBackend
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.sim.snapshots import Snapshot
from ascendsim.sim.web_backend import WebBackend

StrPath = str | os.PathLike[str]
_UNEXPANDED = "The scenario ran as written. `ascendsim matrix` runs the cells of its `matrix`."


def run(
    scenario: Scenario | StrPath,
    *,
    target: StrPath | None = None,
    backend: str = "sim",
    vllm: StrPath | None = None,
    runner: RunnerName | None = None,
    seed: int | None = None,
    host_network: bool = False,
) -> Report:
    """Replay a scenario and judge it. Raises `AscendsimError` for input that cannot be used."""
    loaded = scenario if isinstance(scenario, Scenario) else load(scenario)
    paths = [None if path is None else os.fspath(path) for path in (target, vllm)]
    with ServerPool() as servers:
        return replay(loaded, Options(paths[0], paths[1], backend, runner, seed, host_network=host_network), servers)


def replay(scenario: Scenario, options: Options, servers: ServerPool) -> Report:
    scenario = with_options(scenario, options)
    report = blank_report(scenario, options)
    if report.unsupported:
        return report

    def attempt(options: Options) -> Report:
        setup, traffic = prepare(scenario, options)
        return run_prepared(report, setup, traffic, options, open_backend(setup, servers))

    return repeatable(attempt, options, servers)


def repeatable(attempt: Callable[[Options], Report], options: Options, servers: ServerPool) -> Report:
    """Make a run, and repeat it if a warm server fails. The events are the same, so observers skip the old ones."""
    observed = 0

    def once() -> Report:
        numbers = itertools.count(1)

        def observe(event: Event) -> None:
            nonlocal observed
            if next(numbers) > observed:
                observed += 1
                for observer in options.observers:
                    observer(event)

        return attempt(replace(options, observers=(observe,) if options.observers else ()))

    return servers.surviving(once)


def run_prepared(report: Report, setup: Setup, traffic: Traffic, options: Options, backend: Backend) -> Report:
    """Run a prepared scenario on the backend, and fill in its blank report."""
    scenario, target, device, simulated = setup.scenario, setup.target, setup.device, setup.backend == "sim"
    tally, metrics, checks = Tally(), Metrics(), [check() for check in CHECKS]
    budget = BudgetCheck(scenario.budget.model_dump(exclude_none=True) if scenario.budget else {})
    unchecked, capacities, logged = Unchecked(), Capacities(), LoggedErrors()
    timing: Timing = "measured" if not simulated else "calibrated" if "benchmark" in device.fitted_to else "estimated"
    slo = _slo_check(scenario.slo, timing) if scenario.slo else None
    checks += [slo] if slo else []
    readers: list[Callable[[Event], None]] = [unchecked.on, tally.on, metrics.on, capacities.on, budget.on]
    readers += [logged.on, *(check.on for check in checks), *options.observers]
    cut_ranks = CutRanks(setup.uncut, setup.cut) if setup.uncut and setup.cut and setup.cut.shares else None
    readers += [cut_ranks.on] if cut_ranks else []

    def read(event: Event) -> None:
        for reader in readers:
            reader(event)

    Driver(scenario, traffic, backend, read, options.progress).run(plan_cluster(scenario))

    findings: list[Finding] = []
    if cut_ranks:
        for claim in list(cut_ranks.device_claims()):
            read(claim)
        findings, doubts = cut_ranks.judge()
        tally.gaps += doubts
    checks.append(budget)
    if scenario.budget and not budget.steady.usual() and not tally.gaps:
        tally.gaps.append(Gap("a `budget` for a run with no steady decode step. Ask for more output tokens"))
    if scenario.matrix and not source_of(scenario).overridden:
        tally.notes.append(_UNEXPANDED)
    findings += [finding for check in checks for finding in check.findings()]
    findings, doubts = without_our_doing(findings, setup) if simulated else (findings, [])
    tally.gaps += doubts
    # What did go wrong comes before a race, which only may.
    findings = with_consequences(
        sorted(findings, key=lambda each: (each.severity, each.check == "race", each.time_s, each.check == "start"))
    )
    findings = list(map(logged.shown_with, findings))
    verdict = verdict_of(findings, tally.gaps)
    return replace(
        report,
        verdict=verdict,
        unchecked=list(unchecked.items(checks)) if verdict == "pass" else [],
        target=target.name,
        vllm=str(target.vllm_version),
        digest=tally.digest,
        findings=findings,
        unsupported=tally.gaps,
        sockets=tally.sockets(),
        metrics=metrics.result(slo.good_requests if slo else None),
        kv_blocks=tally.kv_blocks,
        capacity=capacities.result(),
        pools=tally.pools,
        logs=tally.logs,
        timing=timing,
        notes=[*setup.notes, *tally.notes],
        replay=_command(scenario, target.name, options),
    )


def _slo_check(slo: SLO, timing: Timing) -> SLOCheck:
    limits_ms = {metric: limit for metric, limit in (("ttft", slo.ttft_ms), ("tpot", slo.tpot_ms)) if limit}
    return SLOCheck(limits_ms, slo.percentile, timing)


def open_backend(setup: Setup, servers: ServerPool, snapshot: Snapshot | None = None) -> Backend:
    if setup.backend == "sim":
        return (WebBackend if setup.serving else SimBackend)(setup, servers, snapshot)
    from ascendsim_backend.backend import RealBackend

    return RealBackend(setup, servers.scratch, lambda: servers.ended)
