"""This module is the command `ascendsim targets`."""

from typing import Annotated

import typer

from ascendsim.cli import options
from ascendsim.cli.console import showing_progress
from ascendsim.errors import TargetError
from ascendsim.report.output.terminal import columns, plain
from ascendsim.targets.catalog import DEFAULT_TARGET, TESTED

app = typer.Typer(help="Manage the cached targets. ASCENDSIM_CACHE says where they are kept.", rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_()


@app.command("list")
def list_() -> None:
    """Show the releases that are tested or cached."""
    from packaging.version import Version

    from ascendsim.targets.cache import Cache
    from ascendsim.targets.target import cached_releases

    cached = cached_releases(Cache())
    rows: list[tuple[str, ...]] = [("Release", "Support", "Cached in")]
    for version in sorted({*cached, *map(Version, TESTED)}):
        support = "tested" if str(version) in TESTED else "untested"
        if str(version) == DEFAULT_TARGET:
            support = "default"
        rows.append((str(version), support, str(cached.get(version, "-"))))
    print(plain("\n".join(columns(rows))))


@app.command()
def fetch(
    targets: Annotated[list[str] | None, typer.Argument(help=f"By default {DEFAULT_TARGET}.")] = None,
    vllm: options.Vllm = None,
) -> None:
    """Fetch all that these targets need to run offline, and print the folder of each."""
    from ascendsim.targets.cache import Cache
    from ascendsim.targets.target import resolve

    for name in targets or [DEFAULT_TARGET]:
        with showing_progress() as progress:
            target = resolve(name, vllm, Cache(progress=progress))
        print(plain(str(target.ascend.root)))


@app.command()
def remove(
    releases: Annotated[list[str] | None, typer.Argument()] = None,
    everything: Annotated[bool, typer.Option("--all", help="Everything that the cache holds.")] = False,
) -> None:
    """Remove releases from the cache."""
    from ascendsim.targets.cache import Cache
    from ascendsim.targets.target import remove_release

    if not releases and not everything:
        raise TargetError("no release is named", "Name one, or use --all.")
    with showing_progress() as progress:
        cache = Cache(progress=progress)
        for name in releases or ():
            remove_release(name, cache)
        if everything:
            cache.clear()
