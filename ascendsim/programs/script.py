"""This module is what `ascendsim python` does."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace

from ascendsim.findings import Gap, verdict_of
from ascendsim.programs.coordinator import Terminal
from ascendsim.programs.preparing import prepare_program
from ascendsim.programs.simulation import Simulation
from ascendsim.programs.terminal import StandardStreams, terminals
from ascendsim.replay.options import Options
from ascendsim.report.report import Report
from ascendsim.scenario.schema import Scenario
from ascendsim.sim.processes.guests import ServerLostError
from ascendsim.sim.processes.servers import ServerPool


def run_script(
    words: Sequence[str], settings: Scenario, options: Options, servers: ServerPool, streams: Terminal | None = None
) -> Report:
    """Run a command of `python`, and judge it."""
    prepared = prepare_program(settings, options, is_suite=False)
    if streams is None:
        prepared = replace(prepared, program=replace(prepared.program, terminals=terminals()))
        streams = StandardStreams(verbose=options.log is not None)
    with Simulation(prepared, os.environ, servers, streams, options.observers) as simulation:
        try:
            simulation.run("python", list(words), os.getcwd(), None)
        except ServerLostError:  # A program may have done things that must not be done twice.
            return replace(prepared.blank, scenario=_name(words), unsupported=[LOST_SERVER])
        return _excused(replace(simulation.report(), scenario=_name(words)), simulation)


LOST_SERVER = Gap(
    "this run, because a process of the warm server has died", remedy="Run it again after `ascendsim warm --stop`."
)


def _name(words: Sequence[str]) -> str:
    """Return the program's name. Its arguments stay out of the report, because they may hold a secret."""
    return shlex.join(words[:2] if words[0] == "-m" else words[:1])


def _excused(report: Report, simulation: Simulation) -> Report:
    """Make a gap of the program's own error, if that may come from something that we have made up or lack."""
    causes = [*simulation.used["inspected"], *simulation.used["lacked"]]
    failure = next((each for each in report.findings if each.check == "program"), None)
    if not (failure and causes):
        return report
    findings = [each for each in report.findings if each is not failure]
    gaps = [*report.unsupported, Gap(f"{causes[0]}. The program ended with {failure.message}", where=failure.where)]
    return replace(report, findings=findings, unsupported=gaps, verdict=verdict_of(findings, gaps))
