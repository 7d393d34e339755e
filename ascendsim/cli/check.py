"""`ascendsim check`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.cli.console import complain, showing_progress
from ascendsim.report.check import print_check
from ascendsim.report.files import ReportFiles, write_atomically


def check(
    scripts: Annotated[list[Path], typer.Argument(help="Shell scripts or Markdown pages. - is standard input.")],
    var: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A variable, argument or <placeholder> of theirs.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="A preset, folder or hub id that stands in for theirs.")] = None,
    same_host: Annotated[bool, typer.Option("--same-host", help="All their servers share one host.")] = False,
    deployment: Annotated[int | None, typer.Option(min=1, help="Which of a page's deployments.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the scenario there too.")] = None,
    target: options.Target = None,
    vllm: options.Vllm = None,
    backend: options.Backend = "sim",
    runner: options.Runner = None,
    seed: options.Seed = None,
    overrides: options.Overrides = None,
    timeout: options.Timeout = None,
    json: options.Json = None,
    junit: options.Junit = None,
    html: options.Html = None,
    trace: options.TraceFile = None,
    verbose: options.Verbose = False,
) -> None:
    """Tell whether launch scripts will start and serve. They are read, and never executed.

    Exits with 0 for pass, 1 for fail or refused, 2 for unusable input, and 3 for unsupported.
    """
    from ascendsim.errors import AscendsimError
    from ascendsim.preflight.building import build
    from ascendsim.preflight.sources import read_launches, read_variables

    if backend != "sim":
        raise AscendsimError("a script is only ever simulated", "Use --save, and then `ascendsim run --backend`.")
    files = ReportFiles(json, junit, trace, html, others=(save,), inputs=scripts)
    launches = read_launches(scripts, read_variables(var or ()), deployment)
    plan = build(launches, model, overrides or (), same_host=same_host)

    from ascendsim.preflight.advice import advised
    from ascendsim.replay import Options, replay
    from ascendsim.scenario.saving import scenario_text
    from ascendsim.sim.servers import ServerPool

    name = ", ".join(dict.fromkeys(served.server.origin for served in plan.servers.values()))
    if save:
        changes = {"description": f"From {name}", "target": target, "runner": runner and runner.value, "seed": seed}
        write_atomically(save, scenario_text(plan.scenario, **changes))
    with showing_progress() as progress, ServerPool() as servers:
        chosen = Options(target, vllm, "sim", runner and runner.value, seed, progress, complain if verbose else None)
        report = replay(plan.scenario, replace(chosen, timeout_s=timeout).recorded(files), servers)
    command = shlex.join(["ascendsim", "run", str(save), *(["--vllm", vllm] if vllm else [])]) if save else None
    result = advised(replace(report, scenario=name, replay=command), plan)
    try:
        print_check(result, Console(highlight=False))
    finally:
        files.write(result)
    raise typer.Exit(options.EXIT_CODES[result.verdict])
