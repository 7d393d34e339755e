"""This module is the command `ascendsim fuzz`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.errors import AscendsimError
from ascendsim.files.saving import make_folder, write_each
from ascendsim.report.output.fuzz import print_fuzz

_DEFAULT_SEEDS = 100


@options.with_common_options(without=("timeout", "trace", "watch", "pdb", "backend"))
def fuzz(
    common: options.Common,
    scenario: Annotated[
        str | None,
        typer.Argument(help="Each seed draws a workload and faults for its instances. By default, any configuration."),
    ] = None,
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
    corpus: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Without a scenario: where the search keeps what it has learnt."),
    ] = None,
    coverage: options.Coverage = None,
    markdown: options.Markdown = None,
) -> None:
    """Explore faults and interleavings, and save each distinct failure as a small scenario.

    Exits with 1 if there is one. Ctrl-C keeps what was found.
    """

    if confirm not in (None, "cpu", "npu"):
        raise AscendsimError(f"there is no real backend '{confirm}'", "Use cpu or npu.", "--confirm")
    if scenario and corpus:
        raise AscendsimError("only a search without a scenario has a corpus", "Leave one of them out.", "--corpus")
    if not scenario and (common.overrides or runner == options.RunnerName.light):
        raise AscendsimError("--set and --runner light need a scenario", "Name one, or leave them out.")
    loaded = common.load(scenario) if scenario else None
    files = common.files([Path(scenario or ".")], [coverage, markdown])

    from ascendsim.cli import fuzzing
    from ascendsim.cli.sharing import shared
    from ascendsim.fuzz.confirming import confirmed
    from ascendsim.search.records import coverage_text

    make_folder(out)
    limits = fuzzing.Limits(seeds or (None if time else _DEFAULT_SEEDS), time, jobs, ray, out)
    if loaded:
        found = fuzzing.of_a_scenario(common, loaded, limits, files, snapshots=snapshots, whole=bool(coverage))
    else:
        found = fuzzing.of_the_space(common, corpus, limits)
    report = found.report
    try:
        if confirm and report.failures and not found.interruption:
            with common.session() as (shown, servers):
                target = None if confirm == "npu" else report.target
                report = confirmed(report, replace(shown, backend=confirm, target=target), servers)
        print_fuzz(report, Console(highlight=False))
    finally:
        files.write(report)
        words = ["--vllm", common.vllm] if common.vllm else []
        write_each(
            (markdown, lambda: shared(report, [Path(each.scenario).read_text() for each in report.failures], words)),
            (coverage, lambda: coverage_text(found.reach, found.source, coverage or Path())),
        )
    raise found.interruption or typer.Exit(options.exit_code(report))
