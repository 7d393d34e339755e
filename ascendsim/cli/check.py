"""This module is the command `ascendsim check`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.files.saving import write_atomically, write_each
from ascendsim.report.output.terminal import print_report
from ascendsim.report.report import Report

if TYPE_CHECKING:
    from ascendsim.preflight.planning.building import Plan
    from ascendsim.preflight.reading.shell.state import Reading
    from ascendsim.preflight.secrecy.redactor import Redactor
    from ascendsim.scenario.schema import Scenario

Variables = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set a variable, argument or <placeholder>.")
]
Model = Annotated[str | None, typer.Option(help="A preset, folder or hub id to use instead of their model.")]
SameHost = Annotated[bool, typer.Option("--same-host", help="Put all the servers on one host.")]
Deployment = Annotated[int | None, typer.Option(min=1, help="Which deployment of a page, or which test case.")]


def read_plan(
    common: options.Common,
    scripts: list[Path],
    redactor: "Redactor",
    reading: "Reading",
    model: str | None,
    *,
    same_host: bool,
) -> "Plan":
    from ascendsim.preflight.planning.building import build
    from ascendsim.preflight.reading.sources import read_into
    from ascendsim.preflight.secrecy.needs import show_names

    with redactor.guarding():
        launches = read_into(reading, scripts)
        show_names(launches, redactor)
        return build(launches, model, common.overrides or (), same_host=same_host, target=common.target)


@options.with_common_options(without=("host_network", "logs"))
def check(
    common: options.Common,
    scripts: Annotated[
        list[Path],
        typer.Argument(
            help="Shell scripts, Markdown pages, compose files or Kubernetes manifests. - is standard input."
        ),
    ],
    var: Variables = None,
    model: Model = None,
    same_host: SameHost = False,
    deployment: Deployment = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the scenario to this file.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="VERSION|PATH", help="Compare with this release, for an upgrade.")
    ] = None,
    alternatives: Annotated[
        bool, typer.Option(help="After a failure, run again with other settings, to find what helps.")
    ] = True,
    events: options.Events = None,
    markdown: options.Markdown = None,
    details: options.Details = False,
) -> Report:
    """Tell whether launch scripts will start and serve. They are read, and never executed.

    Exits with 0 for pass, 1 for fail or refused, 2 for unusable input, and 3 for unsupported.
    """
    from ascendsim.errors import AscendsimError
    from ascendsim.preflight.reading.shell.state import Reading
    from ascendsim.preflight.reading.sources import read_variables
    from ascendsim.preflight.secrecy.needs import with_only_needs
    from ascendsim.preflight.secrecy.redactor import Redactor

    if common.backend != "sim":
        raise AscendsimError("`check` only simulates", "Use --save, and then `ascendsim run --backend`.")
    if common.watch and Path("-") in scripts:
        raise AscendsimError("--watch cannot watch standard input", "Save the script to a file, and name that.")
    files = common.files(scripts, [save, markdown], events)
    reading = Reading(read_variables(var or ()), deployment=deployment)
    redactor = Redactor(reading, [*(common.overrides or ()), model or ""])
    plan = read_plan(common, scripts, redactor, reading, model, same_host=same_host)

    from ascendsim.cli.sharing import shared
    from ascendsim.preflight import firewall, upgrade
    from ascendsim.preflight.alternatives import with_alternatives
    from ascendsim.preflight.culprits import with_culprit
    from ascendsim.preflight.excerpts import with_excerpts
    from ascendsim.preflight.fitting import with_fitting
    from ascendsim.preflight.judging import judge
    from ascendsim.replay.options import command_options, with_options
    from ascendsim.replay.preparing import blank_report, find_target
    from ascendsim.replay.shrinking import smallest
    from ascendsim.scenario.saving import scenario_text

    name = ", ".join(dict.fromkeys(served.server.origin for served in plan.servers.values()))

    def store(scenario: "Scenario") -> None:
        changes = {"description": f"From {name}", "target": common.target, "runner": common.runner, "seed": common.seed}
        if save:
            write_atomically(save, scenario_text(scenario, **changes))

    with redactor.guarding(), common.session() as (chosen, servers):
        other, ranges = replace(chosen, target=against, vllm=None), firewall.Ranges()
        # This refuses bad input before a release is fetched.
        blank_report(plan.scenario, replace(chosen, followers=True))
        targets = [find_target(plan.scenario, each) for each in ([chosen, other] if against else [chosen])]
        plan = with_only_needs(plan, targets, redactor)
        store(plan.scenario)
        report, used = judge(
            plan, chosen, servers, lambda: replace(chosen, observers=(ranges.on,)).recorded(files.anew())
        )
        store(used.scenario)
        if alternatives:
            report = with_alternatives(report, used, chosen, servers)
            report = with_fitting(report, used, chosen, servers)
            report = with_culprit(report, used, chosen, servers)
        compared = upgrade.against(judge(plan, other, servers)[0], plan, *targets) if against else None
        report = replace(
            report, firewall=firewall.openings(plan, report, ranges), against=compared, events=list(report.events)
        )
        small, told = used.scenario, report
        if markdown:
            quiet = replace(chosen, progress=lambda _: chosen.progress("Trying smaller scenarios, for --markdown"))
            small, told = smallest(small, report, lambda each: judge(replace(used, scenario=each), quiet, servers)[0])
            told = with_excerpts(redactor.report(told), reading, redactor)
        report = with_excerpts(redactor.report(report), reading, redactor)
    vllm_option = ["--vllm", common.vllm] if common.vllm else []
    command = shlex.join(["ascendsim", "run", str(save), *vllm_option]) if save else None
    result = replace(report, scenario=name, replay=command)
    try:
        print_report(result, Console(highlight=False), details=details)
    finally:
        files.write(result)
        words = command_options(with_options(used.scenario, chosen), result.target, chosen)
        write_each((markdown, lambda: shared(replace(told, scenario=name), [scenario_text(small)], words)))
    return result
