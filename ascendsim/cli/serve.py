"""This module is the command `ascendsim serve`."""

import shlex
import signal
import threading
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from ascendsim.cli import check, options
from ascendsim.cli.console import complain
from ascendsim.report.output.terminal import print_report
from ascendsim.report.report import Report

if TYPE_CHECKING:
    from ascendsim.live.door import Door
    from ascendsim.replay.options import Options
    from ascendsim.scenario.schema import Scenario
    from ascendsim.sim.processes.servers import ServerPool


@options.with_common_options(without=("backend", "host_network", "logs", "watch", "timeout"))
def serve(
    common: options.Common,
    inputs: Annotated[list[Path], typer.Argument(metavar="SCENARIO|SCRIPT...", help="As for `run`, or for `check`.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on. The endpoints ask for no key.")] = "127.0.0.1",
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a scenario that replays what arrived.")
    ] = None,
    var: check.Variables = None,
    model: check.Model = None,
    same_host: check.SameHost = False,
    deployment: check.Deployment = None,
) -> Report:
    """Offer a simulated cluster's OpenAI endpoints, /metrics and /health to real clients, until Ctrl-C.

    Then exits with 0 for pass, 1 for fail or refused, 2 for unusable input, and 3 for unsupported.
    """
    from ascendsim.live.door import Door
    from ascendsim.preflight.reading.shell.state import Reading
    from ascendsim.preflight.reading.shell.unknowns import plain
    from ascendsim.preflight.reading.sources import read_variables
    from ascendsim.preflight.secrecy.needs import with_only_needs
    from ascendsim.preflight.secrecy.redactor import Redactor
    from ascendsim.replay.preparing import find_target
    from ascendsim.scenario.loading import names_a_scenario

    files = common.files(inputs, others=[save])
    if len(inputs) == 1 and names_a_scenario(inputs[0]):
        overrides = [*(common.overrides or ()), *([f"model={model}"] if model else [])]
        scenario = replace(common, overrides=overrides).load(str(inputs[0]))
        with Door(host, port) as door, common.session() as (chosen, servers):
            report = _serve(scenario, [], door, chosen.recorded(files), servers, save)
    else:
        reading = Reading(read_variables(var or ()), deployment=deployment)
        redactor = Redactor(reading, [*(common.overrides or ()), model or ""])
        plan = check.read_plan(common, inputs, redactor, reading, model, same_host=same_host)
        given = [[each.names] if isinstance(each.names, str) else each.names for each in plan.servers.values()]
        names = [plain(name) for name in (*given[0], *(each.model for each in plan.servers.values())) if plain(name)]
        with redactor.guarding(), Door(host, port) as door, common.session() as (chosen, servers):
            plan = with_only_needs(plan, [find_target(plan.scenario, chosen)], redactor)
            report = redactor.report(_serve(plan.scenario, names, door, chosen.recorded(files), servers, save))
        report = replace(report, scenario=", ".join(map(str, inputs)))
    report = replace(report, replay=shlex.join(["ascendsim", "run", str(save)]) if save else None)
    try:
        print_report(report, Console(highlight=False))
    finally:
        files.write(report)
    return report


def _serve(
    scenario: "Scenario", names: list[str], door: "Door", chosen: "Options", servers: "ServerPool", save: Path | None
) -> Report:
    from ascendsim.live.arrivals import Arrivals
    from ascendsim.live.serving import Endpoint
    from ascendsim.sim.processes.terminal import terminal

    endpoint, stop = Endpoint(scenario, names, door, Arrivals() if save else None), threading.Event()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}

    def on_signal(*_: object) -> None:
        stop.set()
        for number, handler in handlers.items():  # A second signal ends the command at once.
            signal.signal(number, handler)

    def on_ready() -> threading.Event:
        terminal.hide_progress()
        for number in handlers:
            if number != signal.SIGHUP or handlers[number] != signal.SIG_IGN:  # nohup ignores that one.
                signal.signal(number, on_signal)
        print(f"Serving on {door.url} until Ctrl-C", flush=True)
        return stop

    try:
        return endpoint.serve(chosen, servers, on_ready, complain)
    finally:
        if save and (endpoint.arrivals or stop.is_set()):
            endpoint.save(save, target=chosen.target, runner=chosen.runner, seed=chosen.seed)
