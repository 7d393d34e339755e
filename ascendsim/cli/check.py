"""This module is the command `ascendsim check`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.report.files import write_atomically
from ascendsim.report.report import Report
from ascendsim.report.terminal import print_report


@options.with_common_options(without=("host_network", "logs"))
def check(
    common: options.Common,
    scripts: Annotated[
        list[Path],
        typer.Argument(
            help="Shell scripts, Markdown pages, compose files or Kubernetes manifests. - is standard input."
        ),
    ],
    var: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set a variable, argument or <placeholder>.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="A preset, folder or hub id to use instead of their model.")] = None,
    same_host: Annotated[bool, typer.Option("--same-host", help="Put all the servers on one host.")] = False,
    deployment: Annotated[
        int | None, typer.Option(min=1, help="Which deployment of a page, or which test case.")
    ] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the scenario to this file.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="VERSION|PATH", help="Compare with this release, for an upgrade.")
    ] = None,
) -> Report:
    """Tell whether launch scripts will start and serve. They are read, and never executed.

    Exits with 0 for pass, 1 for fail or refused, 2 for unusable input, and 3 for unsupported.
    """
    from ascendsim.errors import AscendsimError
    from ascendsim.preflight.building import build
    from ascendsim.preflight.sources import read_launches, read_variables

    if common.backend != "sim":
        raise AscendsimError("`check` only simulates", "Use --save, and then `ascendsim run --backend`.")
    if common.watch and Path("-") in scripts:
        raise AscendsimError("--watch cannot watch standard input", "Save the script to a file, and name that.")
    files = common.files(scripts, others=[save])
    launches = read_launches(scripts, read_variables(var or ()), deployment)
    plan = build(launches, model, common.overrides or (), same_host=same_host, target=common.target)

    from ascendsim.preflight import firewall, upgrade
    from ascendsim.preflight.advice import advised
    from ascendsim.replay import find_target, replay
    from ascendsim.scenario.saving import scenario_text

    name = ", ".join(dict.fromkeys(served.server.origin for served in plan.servers.values()))
    if save:
        changes = {"description": f"From {name}", "target": common.target, "runner": common.runner, "seed": common.seed}
        write_atomically(save, scenario_text(plan.scenario, **changes))
    with common.session() as (chosen, servers):
        other, ranges = replace(chosen, target=against, vllm=None), firewall.Ranges()
        targets = [find_target(plan.scenario, each) for each in (chosen, other) if against]
        watching = replace(chosen, observers=(*chosen.observers, ranges.on))
        report = replay(plan.scenario, watching.recorded(files), servers)
        compared = (
            upgrade.against(advised(replay(plan.scenario, other, servers), plan), plan, *targets) if against else None
        )
    command = (
        shlex.join(["ascendsim", "run", str(save), *(["--vllm", common.vllm] if common.vllm else [])]) if save else None
    )
    result = advised(replace(report, scenario=name, replay=command), plan)
    result = replace(result, firewall=firewall.openings(plan, report, ranges), against=compared)
    try:
        print_report(result, Console(highlight=False))
    finally:
        files.write(result)
    return result
