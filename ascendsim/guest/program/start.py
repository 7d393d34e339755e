"""Each process of a program's run begins with one of these functions."""

import asyncio
import importlib
import os
import pickle
import site
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from ascendsim.guest.engine import real_frontend
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.program import (
    assets,
    children,
    clients,
    engines,
    exits,
    folders,
    hub,
    interpreter,
    multiprocessing,
    patches,
    psutil,
    reads,
    streams,
    subprocess,
    user_code,
)
from ascendsim.guest.shims.stdlib.asyncio import Loop
from ascendsim.protocol import services
from ascendsim.protocol.programs import Inherited


def _prepare_any() -> None:
    program = run_spec().program
    assert program is not None
    tempfile.tempdir = None
    streams.install()
    user_code.install(program)
    for module in (children, psutil, subprocess, hub, folders):
        module.install()
    reads.watch_device()


def _prepare_for_the_user() -> None:
    _prepare_any()
    attribution.pass_errors_to_the_user()
    site.setquit()  # The fork server starts without `site`, which defines `exit` and `quit`.
    real_frontend.prepare()
    for module in (exits, multiprocessing, assets, clients, engines, patches, reads):
        module.install()
    vars(asyncio.get_event_loop_policy())["_loop_factory"] = Loop  # A library's real loop would never wake.


def engine(inherited: Inherited, entry: bytes) -> None:
    """Run a process that the target has started for an instance."""
    _prepare_any()
    user_code.inherit(inherited)
    folders.leave_the_users()
    path, arguments = pickle.loads(entry)
    module, _, function = path.partition(":")
    getattr(importlib.import_module(module), function)(*arguments)


def python(words: Sequence[str], folder: str, source: int | bytes | None) -> None:
    """Run a command of `python`. Its standard input is a pipe, some bytes, or else that of our own command."""
    _prepare_for_the_user()
    user_code.inherit(Inherited(folder))
    if isinstance(source, int):
        streams.read_from(lambda: loop.call(services.Pipes.read, source, None) or b"")
    elif source is None:
        streams.read_from(lambda: loop.call(services.Programs.read_line))
    else:
        unread = iter([source])
        streams.read_from(lambda: next(unread, b""))
    exits.run(lambda: interpreter.run(words))


def spawned(inherited: Inherited, process: bytes) -> None:
    """Run a child of the user's `multiprocessing`."""
    _prepare_for_the_user()
    user_code.inherit(inherited)
    exits.run(lambda: pass_on(pickle.loads, process).bootstrap())


def pytest(role: str, folder: str, *arguments: Any) -> None:
    """Run pytest, as the `controller` that writes its output, or as a `worker` that runs some tests."""
    _prepare_for_the_user()
    user_code.inherit(Inherited(folder))
    sys.path[:0] = [folder, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    exits.run(lambda: importlib.import_module(f"{__package__}.testing.{role}").main(*arguments))
