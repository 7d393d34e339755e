"""This module is the command `ascendsim bubble`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.errors import AscendsimError
from ascendsim.files.saving import json_text, write_each
from ascendsim.report.output.bubble import print_bubble
from ascendsim.report.output.idle import print_idle
from ascendsim.report.output.page.profile import idle_page
from ascendsim.report.report import Report
from ascendsim.timing.idle import account
from ascendsim.timing.profiles import read_profile


@options.with_common_options()
def bubble(
    common: options.Common,
    scenario: Annotated[str | None, typer.Argument(help="A file, or one of `ascendsim scenarios`.")] = None,
    against: Annotated[str | None, typer.Option(metavar="VERSION|PATH", help="Another target to compare with.")] = None,
    profile: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Instead of a scenario: the Ascend profiler's folder or file.")
    ] = None,
) -> Report | None:
    """Show where the NPU waits in a steady decode step, and which line made it wait."""
    if bool(scenario) == bool(profile):
        raise AscendsimError("name either a scenario or --profile", "For example: ascendsim bubble decode-bubble")
    files = common.files([profile or Path(str(scenario))])
    if profile:
        if any((against, common.target, common.vllm, common.runner, common.overrides, common.junit, common.trace)):
            raise AscendsimError("--profile only reads a recording", "Leave out every option but --json and --html.")
        idle = account(str(profile), kernels := read_profile(profile))
        try:
            print_idle(idle, Console(highlight=False))
        finally:
            write_each(
                (common.json, lambda: json_text(idle.to_dict())), (common.html, lambda: idle_page(idle, kernels))
            )
        return None

    loaded = common.load(str(scenario))

    from ascendsim.timing import bubble as timing

    with common.session(many_imports=bool(against)) as (chosen, servers):
        report = timing.bubble(loaded, chosen.recorded(files), against, servers)
    try:
        print_bubble(report, Console(highlight=False))
    finally:
        files.write(report)
    return report
