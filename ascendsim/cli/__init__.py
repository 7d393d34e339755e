"""This package is the `ascendsim` command.

Its modules import the rest only once they need it, so that `--help` answers at once.
"""

import atexit
import gc
import io
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from ascendsim.cli import (
    bisect,
    bubble,
    calibrate,
    check,
    doctor,
    fuzz,
    gate,
    matrix,
    programs,
    run,
    scenarios,
    serve,
    targets,
    warm,
)
from ascendsim.cli.console import CRASHED, UNUSABLE, complain
from ascendsim.errors import AscendsimError, CrashError
from ascendsim.findings import Gap

_YOUNG_OBJECTS = 50_000  # With Python's own limit, the collector takes a tenth of the time of our imports.

app = typer.Typer(
    help="Run the real vLLM and vllm-ascend on a CPU, under a discrete-event simulator.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(check.check)
app.command(context_settings=programs.PASSING_ON)(programs.python)
app.command(context_settings=programs.PASSING_ON)(programs.pytest)
app.command()(serve.serve)
app.command()(matrix.matrix)
app.command()(fuzz.fuzz)
app.command()(gate.gate)
app.command()(bisect.bisect)
app.command()(bubble.bubble)
app.command()(calibrate.calibrate)
app.command()(programs.census)
app.command()(warm.warm)
app.command()(doctor.doctor)
app.command()(scenarios.scenarios)
app.command()(scenarios.schema)
app.add_typer(targets.app, name="targets")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ascendsim {version('ascendsim')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    for name in ("SIGTERM", "SIGHUP"):  # leave through the `finally` blocks, as Ctrl-C does
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, frame: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # Otherwise Python ends by searching all our modules for garbage.
    try:
        app(prog_name="ascendsim")
    except AscendsimError as error:
        complain(f"error: {error}")
        sys.exit(UNUSABLE)
    except CrashError as error:
        complain(str(error))
        sys.exit(CRASHED)
    except Exception as error:
        complain(Gap.of_crash(error).meaning)
        sys.exit(CRASHED)
