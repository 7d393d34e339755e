"""This module is the command `ascendsim run`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.errors import AscendsimError
from ascendsim.files.saving import write_each
from ascendsim.report.comparing.backends import compared
from ascendsim.report.comparison import ComparedReport
from ascendsim.report.output.comparison import print_comparison
from ascendsim.report.output.terminal import print_report
from ascendsim.report.report import Report


@options.with_common_options()
def run(
    common: options.Common,
    scenario: Annotated[str, typer.Argument(help="A file, or one of `ascendsim scenarios`.")],
    compare: Annotated[str | None, typer.Option(metavar="sim", help="Simulate it too, and list what differs.")] = None,
    events: options.Events = None,
    markdown: options.Markdown = None,
    details: options.Details = False,
) -> Report:
    """Replay a scenario and judge it.

    Exits with 0 for pass, 1 for fail or refused, 2 for unusable input, and 3 for unsupported.
    """
    if compare and (compare != "sim" or common.backend == "sim"):
        raise AscendsimError("--compare compares a real run with sim", "Use --backend cpu or npu, with --compare sim.")
    loaded, files = common.load(scenario), common.files([Path(scenario)], [markdown], events)

    from ascendsim.cli.sharing import shared
    from ascendsim.replay.options import command_options, with_options
    from ascendsim.replay.running import replay
    from ascendsim.replay.shrinking import smallest
    from ascendsim.scenario.saving import scenario_text

    with common.session() as (chosen, servers):
        report = replay(loaded, chosen.recorded(files), servers)
        small, told = loaded, report
        if markdown:
            quiet = replace(chosen, progress=lambda _: chosen.progress("Trying smaller scenarios, for --markdown"))
            small, told = smallest(loaded, report, lambda each: replay(each, quiet, servers))
        if compare:
            report = compared(
                report,
                replay(with_options(loaded, chosen), replace(chosen, backend="sim", target=report.target), servers),
            )
    try:
        print_report(report, Console(highlight=False), details=details)
        if isinstance(report, ComparedReport):
            print_comparison(report, Console(highlight=False))
    finally:  # also when the reader of our output has left
        files.write(report)
        words = command_options(with_options(loaded, chosen), report.target, chosen)
        write_each((markdown, lambda: shared(told, [scenario_text(small)], words)))
    return report
