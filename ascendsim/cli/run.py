"""`ascendsim run`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli.console import complain, showing_progress
from ascendsim.report.files import check_writable, write_json
from ascendsim.report.terminal import print_report
from ascendsim.targets.catalog import DEFAULT_TARGET

EXIT_CODES = {"pass": 0, "fail": 1, "refused": 1, "unsupported": 3}

_TARGET_HELP = (
    f"A vllm-ascend release, a checkout's path, or 'installed'. By default the scenario's, or {DEFAULT_TARGET}."
)
VllmOption = Annotated[
    str | None, typer.Option(metavar="VERSION|PATH", help="The vLLM for a checkout whose pairing cannot be told.")
]


class Runner(StrEnum):
    real = "real"
    light = "light"


def run(
    scenario: Annotated[str, typer.Argument(help="A file, or one of `ascendsim scenarios`.")],
    target: Annotated[str | None, typer.Option(metavar="VERSION|PATH", help=_TARGET_HELP)] = None,
    vllm: VllmOption = None,
    backend: Annotated[str, typer.Option(metavar="NAME", help="Only sim exists so far.")] = "sim",
    runner: Annotated[Runner | None, typer.Option(help="The target's own model runner, or the fast mock.")] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same run.")] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a dotted key of the scenario.")
    ] = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report there too.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show the target's own logs.")] = False,
) -> None:
    """Replay a scenario and judge it.

    Exits with 0 for pass, 1 for fail or refused, 2 for unusable input, and 3 for unsupported.
    """
    from ascendsim.scenario.loading import load

    loaded = load(scenario, overrides=overrides or ())
    if json:
        check_writable(json)

    from ascendsim.replay import Options, replay
    from ascendsim.sim.servers import ServerPool

    with showing_progress() as progress, ServerPool() as servers:
        options = Options(target, vllm, backend, runner and runner.value, seed, progress, complain if verbose else None)
        report = replay(loaded, options, servers)
    try:
        print_report(report, Console(highlight=False))
    finally:  # also when the reader of our output has left
        if json:
            write_json(report, json)
    raise typer.Exit(EXIT_CODES[report.verdict])
