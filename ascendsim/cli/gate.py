"""This module is the command `ascendsim gate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.errors import AscendsimError
from ascendsim.files.saving import write_each
from ascendsim.report.output.gate import markdown as markdown_of
from ascendsim.report.output.gate import print_gate
from ascendsim.report.report import Report

_LEFT_OUT = ("backend", "runner", "seed", "overrides", "host_network", "logs", "trace", "watch")


@options.with_common_options(without=_LEFT_OUT)
def gate(
    common: options.Common,
    target: Annotated[str, typer.Argument(help="A checkout, PATH@REV or a release.")] = ".",
    base: Annotated[
        str | None, typer.Option(metavar="TARGET", help="What to compare with. By default, the merge base with main.")
    ] = None,
    time: Annotated[float, typer.Option(min=0.001, metavar="SECONDS", help="Start no cell after so long.")] = 180,
    every_cell: Annotated[bool, typer.Option("--all", help="Also run the cells that cannot reach the change.")] = False,
    exit_first: Annotated[
        bool, typer.Option("--exit-first", "-x", help="Stop at the first cell that got worse.")
    ] = False,
    patterns: Annotated[
        list[str] | None, typer.Option("--cell", metavar="PATTERN", help="Only the cells of this name, with * and ?.")
    ] = None,
    additions: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="PATH", help="Also run this scenario, launch script, program or test."),
    ] = None,
    coverage: options.Coverage = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a summary for a pull request.")] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write each cell that got worse as a scenario.")
    ] = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    timeout: Annotated[
        float | None,
        typer.Option(min=0.001, help="A limit for one run, in seconds. By default, only our own cells have one."),
    ] = None,
) -> Report:
    """Run a change and its base, and fail only on what got worse. It needs no scenario.

    Exits with 1 if something got worse, 2 for unusable input, and 3 if the change could not be judged.
    """
    from ascendsim.cli.sharing import redactor_for
    from ascendsim.gate.running import Gate, Limits
    from ascendsim.search.records import coverage_text
    from ascendsim.targets import commits

    files = common.files([Path(each) for each in additions or ()], others=[markdown, coverage])
    if base is None:
        repository, revision = commits.split(target) or (Path(target).expanduser(), "HEAD")
        if not repository.is_dir():
            raise AscendsimError("only a checkout has a merge base", "Name the base with --base.", target)
        base = commits.label(repository.resolve(), commits.merge_base(repository, revision))
    with common.session(many_imports=True) as (chosen, servers):
        limits = Limits(time, patterns or (), every_cell, exit_first, jobs, ray, additions or ())
        report = (running := Gate(base, limits, replace(chosen, target=target), servers)).run()
    try:
        print_gate(report, Console(highlight=False))
    finally:
        scenarios = running.scenarios()
        redactor = redactor_for(list(scenarios.values()))
        write_each(
            (
                markdown,
                lambda: markdown_of(
                    redactor.report(report), {name: redactor.value(text) for name, text in scenarios.items()}
                ),
            ),
            (coverage, lambda: coverage_text(running.reach(), running.source, coverage or Path())),
        )
        files.write(report)
        if save:
            running.save(save)
    return report
