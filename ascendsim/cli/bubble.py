"""`ascendsim bubble`."""

import json as json_module
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.cli.console import complain, showing_progress
from ascendsim.errors import AscendsimError
from ascendsim.report.bubble import print_bubble
from ascendsim.report.files import ReportFiles, write_atomically
from ascendsim.timing.idle import account, print_idle
from ascendsim.timing.page import idle_page
from ascendsim.timing.profiles import read_profile


def bubble(
    scenario: Annotated[str | None, typer.Argument(help="A file, or one of `ascendsim scenarios`.")] = None,
    against: Annotated[str | None, typer.Option(metavar="VERSION|PATH", help="Another target to compare with.")] = None,
    profile: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Instead of a scenario: the Ascend profiler's folder or file.")
    ] = None,
    target: options.Target = None,
    vllm: options.Vllm = None,
    backend: options.Backend = "sim",
    runner: options.Runner = None,
    seed: options.Seed = None,
    overrides: options.Overrides = None,
    host_network: options.HostNetwork = False,
    logs: options.Logs = None,
    timeout: options.Timeout = None,
    json: options.Json = None,
    junit: options.Junit = None,
    html: options.Html = None,
    trace: options.TraceFile = None,
    verbose: options.Verbose = False,
) -> None:
    """Show where the NPU waits in a steady decode step, and which line made it wait."""
    if bool(scenario) == bool(profile):
        raise AscendsimError("name either a scenario or --profile", "For example: ascendsim bubble decode-bubble")
    files = ReportFiles(json, junit, trace, html, inputs=[profile or Path(str(scenario))])
    if profile:
        if any((against, target, vllm, runner, overrides, junit, trace)):
            raise AscendsimError("--profile only reads a recording", "Leave out every option but --json and --html.")
        idle = account(str(profile), kernels := read_profile(profile))
        if json:
            write_atomically(json, json_module.dumps(idle.to_dict(), indent=2) + "\n")
        if html:
            write_atomically(html, idle_page(idle, kernels))
        print_idle(idle, Console(highlight=False))
        return

    from ascendsim.scenario.loading import load

    loaded = load(str(scenario), overrides=overrides or ())

    from ascendsim.replay import Options
    from ascendsim.sim.servers import ServerPool
    from ascendsim.timing import bubble as timing

    with showing_progress() as progress, ServerPool() as servers:
        chosen = Options(target, vllm, backend, runner and runner.value, seed, progress, complain if verbose else None)
        chosen = replace(chosen, timeout_s=timeout, host_network=host_network, logs=logs)
        report = timing.bubble(loaded, chosen.recorded(files), against, servers)
    try:
        print_bubble(report, Console(highlight=False))
    finally:
        files.write(report)
    raise typer.Exit(options.EXIT_CODES[report.verdict])
