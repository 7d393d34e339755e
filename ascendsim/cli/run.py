"""`ascendsim run`."""

from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.cli.console import complain, showing_progress
from ascendsim.report.files import ReportFiles
from ascendsim.report.perfetto import Trace
from ascendsim.report.terminal import print_report


def run(
    scenario: Annotated[str, typer.Argument(help="A file, or one of `ascendsim scenarios`.")],
    target: options.Target = None,
    vllm: options.Vllm = None,
    backend: options.Backend = "sim",
    runner: options.Runner = None,
    seed: options.Seed = None,
    overrides: options.Overrides = None,
    json: options.Json = None,
    junit: options.Junit = None,
    trace: options.TraceFile = None,
    verbose: options.Verbose = False,
) -> None:
    """Replay a scenario and judge it.

    Exits with 0 for pass, 1 for fail or refused, 2 for unusable input, and 3 for unsupported.
    """
    from ascendsim.scenario.loading import load

    loaded, files = load(scenario, overrides=overrides or ()), ReportFiles(json, junit, trace)

    from ascendsim.replay import Options, replay
    from ascendsim.sim.servers import ServerPool

    recorded = Trace()
    with showing_progress() as progress, ServerPool() as servers:
        chosen = Options(target, vllm, backend, runner and runner.value, seed, progress, complain if verbose else None)
        report = replay(loaded, chosen.traced(recorded) if trace else chosen, servers)
    try:
        print_report(report, Console(highlight=False))
    finally:  # also when the reader of our output has left
        files.write(report, trace=recorded)
    raise typer.Exit(options.EXIT_CODES[report.verdict])
