"""This module is the command `ascendsim bisect`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.report.output.bisection import print_bisection
from ascendsim.report.report import Report

_LEFT_OUT = ("target", "backend", "host_network", "logs", "trace", "watch", "junit", "pdb")
_TARGET = "RELEASE|REV"


@options.with_common_options(without=_LEFT_OUT)
def bisect(
    common: options.Common,
    scenario: Annotated[str, typer.Argument(help="A file, or one of `ascendsim scenarios`.")],
    bad: Annotated[str, typer.Option(metavar=_TARGET, help="A release or a commit that has the finding.")],
    good: Annotated[
        list[str] | None, typer.Option(metavar=_TARGET, help="One that lacks it. It may be earlier or later.")
    ] = None,
    finding: Annotated[
        str | None, typer.Option(metavar="CHECK|CODE", help="The finding to follow. By default, the first error.")
    ] = None,
    repository: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The clone that has the commits. By default, this folder.")
    ] = None,
) -> None:
    """Find the commit or the release with which a finding came, and the one with which it went.

    Exits with 0 if it names either, 2 for unusable input, and 3 otherwise.
    """
    from ascendsim.bisection.history import history_of
    from ascendsim.bisection.search import Search
    from ascendsim.replay.running import replay
    from ascendsim.sim.processes.servers import ServerPool

    loaded, files = common.load(scenario), common.files([Path(scenario)])
    with common.session() as (chosen, _):

        def run(target: str) -> Report:
            with ServerPool() as servers:  # No target is run twice, so none is kept imported.
                return replay(loaded, replace(chosen, target=target, progress=lambda text: None), servers)

        history = history_of([bad, *(good or ())], repository)
        report = Search(history, run, chosen.progress).follow(bad, good or (), finding)
    try:
        print_bisection(report, Console(highlight=False))
    finally:
        files.write(report)
    raise typer.Exit(0 if report.came or report.went else 3)
