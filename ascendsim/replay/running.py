"""This module replays one scenario: scenario -> driver -> backend -> event log -> checks -> report."""

import itertools
import os
from collections.abc import Callable
from dataclasses import replace

from ascendsim.driver.driver import Driver
from ascendsim.events import Event
from ascendsim.interfaces import Backend
from ascendsim.launch.setup import Setup
from ascendsim.protocol.messages import Watch
from ascendsim.replay.judging import Judge
from ascendsim.replay.options import Options, replay_command, with_options
from ascendsim.replay.preparing import blank_report, find_inputs, prepare
from ascendsim.replay.progress import Progress
from ascendsim.report.report import Report
from ascendsim.scenario.cluster import plan_cluster
from ascendsim.scenario.loading import load
from ascendsim.scenario.schema import RunnerName, Scenario
from ascendsim.scenario.workload import Traffic
from ascendsim.sim.backend import SimBackend
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.sim.snapshots import Snapshot
from ascendsim.sim.web_backend import WebBackend

StrPath = str | os.PathLike[str]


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
    options = Options(
        target=None if target is None else os.fspath(target),
        vllm=None if vllm is None else os.fspath(vllm),
        backend=backend,
        runner=runner,
        seed=seed,
        host_network=host_network,
        watch=Watch(events=True),
    )
    with ServerPool() as servers:
        return replay(loaded, options, servers)


def replay(scenario: Scenario, options: Options, servers: ServerPool) -> Report:
    """Do what `run` does, with fork servers that several runs can share."""
    scenario = with_options(scenario, options)

    def attempt(options: Options) -> Report:
        inputs = find_inputs(scenario, options)
        blank = blank_report(scenario, options, inputs)
        if blank.unsupported:
            return blank
        setup = prepare(scenario, options, inputs)
        return run_prepared(blank, setup, inputs.traffic, options, open_backend(setup, servers))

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


def run_prepared(blank: Report, setup: Setup, traffic: Traffic, options: Options, backend: Backend) -> Report:
    """Run a prepared scenario on the backend, and fill in its blank report."""
    judge = Judge(setup, (*options.observers, Progress(setup, traffic.count).on))
    driver = Driver(setup.scenario, traffic, backend, judge.on, options.progress)
    driver.run(plan_cluster(setup.scenario))
    return replace(judge.report(blank), replay=replay_command(setup.scenario, setup.target.name, options))


def open_backend(setup: Setup, servers: ServerPool, snapshot: Snapshot | None = None) -> Backend:
    """Return the backend for one run. A simulation can start from a snapshot of its booted cluster."""
    if setup.backend == "sim":
        return (WebBackend if setup.serving else SimBackend)(setup, servers, snapshot)
    from ascendsim_backend.backend import RealBackend

    return RealBackend(setup, servers.scratch, lambda: servers.ended)
