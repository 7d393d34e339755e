"""This module is the command `ascendsim warm`."""

from typing import Annotated

import typer

from ascendsim.cli import options
from ascendsim.cli.console import showing_progress
from ascendsim.errors import AscendsimError
from ascendsim.files.saving import check_writable, write_json
from ascendsim.report.output.terminal import plain
from ascendsim.targets.catalog import DEFAULT_TARGET


def warm(
    target: Annotated[
        str | None, typer.Argument(help=f"A release, a checkout's path, or 'installed'. By default {DEFAULT_TARGET}.")
    ] = None,
    vllm: options.Vllm = None,
    status: Annotated[
        bool, typer.Option("--status", help="Only show what is kept. Exit with 1 if nothing is.")
    ] = False,
    stop: Annotated[bool, typer.Option("--stop", help="End the warm server.")] = False,
    json: options.Json = None,
) -> None:
    """Keep a target imported, so that later commands start in a moment. The server ends after 30 idle minutes."""
    from ascendsim.replay.options import require_linux
    from ascendsim.sim.processes.servers import default_order
    from ascendsim.sim.processes.warm import client
    from ascendsim.targets.cache import Cache
    from ascendsim.targets.target import resolve

    require_linux()
    if sum(map(bool, (target or vllm, status, stop))) > 1:
        raise AscendsimError("--status and --stop are about the whole server", "Give only one of them, and no target.")
    if json:
        check_writable(json)
    was_running = stop and client.stop()
    if not (status or stop):
        with showing_progress() as progress:
            client.warm(default_order(resolve(target or DEFAULT_TARGET, vllm, Cache(progress=progress))), progress)
    found = client.status()
    if json:
        running = vars(found) if found else {"pid": None, "targets": [], "ends_in_s": None}
        write_json({"version": 1, "running": found is not None, **running}, json)
    if found:
        print(plain(f"The warm server (process {found.pid}) keeps vllm-ascend {', '.join(found.targets)}."))
        print(f"It ends after {found.ends_in_s / 60:.0f} more idle minutes, or with `ascendsim warm --stop`.")
    else:
        print("The warm server has ended." if was_running else "No warm server is running.")
    raise typer.Exit(0 if found or stop else 1)
