"""`ascendsim fuzz`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.cli.console import complain, showing_progress
from ascendsim.errors import AscendsimError
from ascendsim.report.files import ReportFiles, make_folder
from ascendsim.report.fuzz import print_fuzz

_DEFAULT_SEEDS = 100
_CLUSTERS_PER_JOB = 5  # its snapshots, and the run


def fuzz(
    scenario: Annotated[str, typer.Argument(help="Its instances are used. Each seed draws the workload and faults.")],
    seeds: Annotated[
        int | None, typer.Option(min=1, help=f"How many, from --seed on. Without --time, {_DEFAULT_SEEDS}.")
    ] = None,
    time: Annotated[float | None, typer.Option(min=0.001, metavar="SECONDS", help="Stop after so long.")] = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where failures are saved.")] = Path("failures"),
    target: options.Target = None,
    vllm: options.Vllm = None,
    backend: Annotated[str, typer.Option(hidden=True)] = "sim",
    runner: Annotated[options.RunnerName | None, typer.Option(help="That explores. By default, light.")] = None,
    seed: options.Seed = None,
    overrides: options.Overrides = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    snapshots: Annotated[bool, typer.Option(help="Or boot anew for each seed, which gives the same results.")] = True,
    json: options.Json = None,
    junit: options.Junit = None,
    html: options.Html = None,
    verbose: options.Verbose = False,
) -> None:
    """Explore faults and interleavings, and save each distinct failure as a small scenario.

    Exits with 1 if there is one. Ctrl-C keeps what was found.
    """
    from ascendsim.scenario.loading import load

    if backend != "sim":
        raise AscendsimError("only the simulator can fuzz", "Replay what it finds with `ascendsim run --backend`.")
    loaded, files = (
        load(scenario, overrides=overrides or ()),
        ReportFiles(json, junit, html=html, inputs=[Path(scenario)]),
    )

    from ascendsim.crew.hiring import hire
    from ascendsim.fuzz.campaign import Campaign
    from ascendsim.fuzz.playing import Subject
    from ascendsim.fuzz.saving import saved_report
    from ascendsim.replay import Options, blank_report, find_target, with_options
    from ascendsim.sim.servers import ServerPool

    exploring = runner.value if runner else None if "runner" in loaded.model_fields_set else "light"
    chosen = Options(target, vllm, "sim", exploring, seed, log=complain if verbose else None)
    loaded = with_options(loaded, chosen).model_copy(update={"budget": None})
    blank = blank_report(loaded, chosen)
    make_folder(out)
    with showing_progress() as progress, ServerPool() as servers:
        campaign, interruption = Campaign(Subject(loaded, chosen, snapshots), blank, progress), None
        try:
            if not blank.unsupported:
                find_target(loaded, replace(chosen, progress=progress))
                with hire([loaded], jobs, ray, servers, progress, _CLUSTERS_PER_JOB) as crew:
                    campaign.run(crew, seeds or (None if time else _DEFAULT_SEEDS), time)
                    files.recordings.extend(campaign.recordings(crew) if html else ())
        except (KeyboardInterrupt, SystemExit, AscendsimError) as error:
            if not campaign.report().seeds:
                raise
            interruption = error
    report = saved_report(campaign, out)
    try:
        print_fuzz(report, Console(highlight=False))
    finally:
        files.write(report)
    raise interruption or typer.Exit(options.EXIT_CODES[report.verdict])
