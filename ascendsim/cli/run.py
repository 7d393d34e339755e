"""`ascendsim run`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.cli.console import complain, showing_progress
from ascendsim.errors import AscendsimError
from ascendsim.report.comparison import ComparedReport, compared, print_comparison
from ascendsim.report.files import ReportFiles
from ascendsim.report.terminal import print_report


def run(
    scenario: Annotated[str, typer.Argument(help="A file, or one of `ascendsim scenarios`.")],
    target: options.Target = None,
    vllm: options.Vllm = None,
    backend: options.Backend = "sim",
    runner: options.Runner = None,
    seed: options.Seed = None,
    overrides: options.Overrides = None,
    compare: Annotated[str | None, typer.Option(metavar="sim", help="Simulate it too, and list what differs.")] = None,
    host_network: options.HostNetwork = False,
    logs: options.Logs = None,
    timeout: options.Timeout = None,
    json: options.Json = None,
    junit: options.Junit = None,
    html: options.Html = None,
    trace: options.TraceFile = None,
    verbose: options.Verbose = False,
) -> None:
    """Replay a scenario and judge it.

    Exits with 0 for pass, 1 for fail or refused, 2 for unusable input, and 3 for unsupported.
    """
    from ascendsim.scenario.loading import load

    if compare and (compare != "sim" or backend == "sim"):
        raise AscendsimError("--compare holds a real run against sim", "Use --backend cpu or npu, with --compare sim.")

    loaded, files = (
        load(scenario, overrides=overrides or ()),
        ReportFiles(json, junit, trace, html, inputs=[Path(scenario)]),
    )

    from ascendsim.replay import Options, replay
    from ascendsim.sim.servers import ServerPool

    with showing_progress() as progress, ServerPool() as servers:
        chosen = Options(target, vllm, backend, runner and runner.value, seed, progress, complain if verbose else None)
        chosen = replace(chosen, timeout_s=timeout, host_network=host_network, logs=logs)
        report = replay(loaded, chosen.recorded(files), servers)
        if compare:
            report = compared(report, replay(loaded, replace(chosen, backend="sim", target=report.target), servers))
    try:
        print_report(report, Console(highlight=False))
        if isinstance(report, ComparedReport):
            print_comparison(report, Console(highlight=False))
    finally:  # also when the reader of our output has left
        files.write(report)
    raise typer.Exit(options.EXIT_CODES[report.verdict])
