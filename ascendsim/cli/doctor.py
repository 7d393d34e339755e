"""This module is the command `ascendsim doctor`."""

from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.cli.console import showing_progress
from ascendsim.files.saving import check_writable, write_json
from ascendsim.report.output.terminal import STYLES, Printer


class RealBackend(StrEnum):
    """These backends run real servers."""

    npu = "npu"
    cpu = "cpu"


def doctor(
    backend: Annotated[RealBackend, typer.Option(help="The backend to check for.")] = RealBackend.npu,
    json: options.Json = None,
) -> None:
    """Check what a real backend needs of this machine. Exits with 1 if something is missing."""
    from ascendsim_backend.doctor import diagnose

    if json:
        check_writable(json)
    with showing_progress() as progress:
        found = diagnose(backend.value, progress)
    if json:
        write_json({"version": 1, "checks": list(map(asdict, found))}, json)
    out, width = Printer(Console(highlight=False)), max(len(each.name) for each in found)
    for each in found:
        out.line((f"{each.status:9}", STYLES.get(each.status, "green")), f"{each.name:{width}}  {each.found}")
        if each.remedy:
            out.line(" " * (width + 11), (each.remedy, "dim"))
    raise typer.Exit(int(any(each.status == "error" for each in found)))
