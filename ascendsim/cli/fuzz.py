"""This module is the command `ascendsim fuzz`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.errors import AscendsimError
from ascendsim.files.saving import make_folder
from ascendsim.report.output.fuzz import print_fuzz
from ascendsim.scenario.scale import at_full_scale

_DEFAULT_SEEDS = 100
_CLUSTERS_PER_JOB = 5  # its snapshots, and the run


@options.with_common_options(without=("timeout", "trace", "watch", "pdb", "backend"))
def fuzz(
    common: options.Common,
    scenario: Annotated[
        str, typer.Argument(help="The scenario whose instances are used. Each seed draws the workload and faults.")
    ],
    seeds: Annotated[
        int | None,
        typer.Option(min=1, help=f"How many seeds to run, from --seed on. Without --time, {_DEFAULT_SEEDS}."),
    ] = None,
    time: Annotated[float | None, typer.Option(min=0.001, metavar="SECONDS", help="Stop after so long.")] = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where failures are saved.")] = Path("failures"),
    runner: Annotated[
        options.RunnerName | None, typer.Option(help="The runner that explores. By default, light.")
    ] = None,
    confirm: Annotated[
        str | None, typer.Option(metavar="cpu|npu", help="Replay each shrunk failure on this real backend.")
    ] = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    snapshots: Annotated[
        bool, typer.Option(help="Start each seed from a snapshot. A new boot gives the same results.")
    ] = True,
) -> None:
    """Explore faults and interleavings, and save each distinct failure as a small scenario.

    Exits with 1 if there is one. Ctrl-C keeps what was found.
    """

    if confirm not in (None, "cpu", "npu"):
        raise AscendsimError(f"there is no real backend '{confirm}'", "Use cpu or npu.", "--confirm")
    loaded = common.load(scenario)
    files = common.files([Path(scenario)])

    from ascendsim.fuzz.campaign import Campaign
    from ascendsim.fuzz.confirming import confirmed
    from ascendsim.fuzz.execute import FuzzTarget
    from ascendsim.fuzz.saving import saved_report
    from ascendsim.parallel.factory import make_executor
    from ascendsim.replay.options import with_options
    from ascendsim.replay.preparing import blank_report, find_target

    exploring = runner.value if runner else None
    if exploring is None and "runner" not in loaded.model_fields_set:
        exploring = "light"
    chosen = replace(common.options(), runner=exploring)
    loaded = at_full_scale(with_options(loaded, chosen)).model_copy(update={"budget": None})
    blank = blank_report(loaded, chosen)
    make_folder(out)
    with common.session() as (shown, servers):
        progress = shown.progress
        campaign, interruption = Campaign(FuzzTarget(loaded, chosen, snapshots), blank, progress), None
        try:
            if not blank.unsupported:
                find_target(loaded, replace(chosen, progress=progress))
                with make_executor([loaded], jobs, ray, servers, progress, _CLUSTERS_PER_JOB) as executor:
                    campaign.run(executor, seeds or (None if time else _DEFAULT_SEEDS), time)
                    files.recordings.extend(campaign.recordings(executor) if common.html else ())
        except (KeyboardInterrupt, SystemExit, AscendsimError) as error:
            if not campaign.report().seeds:
                raise
            interruption = error
    report = saved_report(campaign, out)
    try:
        if confirm and report.failures and not interruption:
            with common.session() as (shown, servers):
                report = confirmed(
                    report, replace(shown, backend=confirm, target=None if confirm == "npu" else report.target), servers
                )
        print_fuzz(report, Console(highlight=False))
    finally:
        files.write(report)
    raise interruption or typer.Exit(options.exit_code(report))
