"""The command loop of a fork server, and of every process forked from one."""

import ctypes
import faulthandler
import gc
import importlib
import os
import pickle
import signal
import socket
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from ascendsim.guest import (
    blame,
    containment,
    coverage,
    environ,
    imports,
    kernel,
    logs,
    places,
    switches,
    this,
    watchdog,
)
from ascendsim.guest.gaps import Unmodelled
from ascendsim.guest.stdlib import entropy
from ascendsim.protocol import Channel, ProcessSpec, RunSpec, ServerSpec

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
_import_error: BaseException | None = None
commands: dict[str, Callable[..., Any]] = {"run": kernel.run_turn}  # none of them may run a simulated thread but this


def serve(descriptor: int) -> NoReturn:
    faulthandler.enable()
    _die_with_parent()
    channel = Channel(socket.socket(fileno=descriptor))
    commands.update(load=_load, end=_end, connectors=_connectors, warm=_warm, begin=_begin)
    commands.update(shares_memory=_shares_memory)
    kernel.install()
    kernel.handlers.update(start=_start, switch_threads=switches.enable)
    try:
        while True:
            command, *arguments = channel.receive()
            if command == "expect_fork":
                channel = _fork(channel)
            else:
                channel.send(commands[command](*arguments))
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException as error:
        os.write(2, "".join(traceback.format_exception(error)).encode(errors="replace"))
        os._exit(1)


def _die_with_parent() -> None:
    """Even if ascendsim itself is killed with SIGKILL while this process is busy."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _fork(channel: Channel) -> Channel:
    channel.send(None)
    descriptors = socket.recv_fds(channel.socket, 1, 1)[1]
    if not descriptors:
        raise EOFError
    connection = socket.socket(fileno=descriptors[0])
    if pid := os.fork():
        connection.close()
        channel.send(pid)
        return channel
    _die_with_parent()
    channel.socket.close()
    return Channel(connection)


def _end(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def _shares_memory() -> bool:
    """Other than the counts of coverage."""
    with open("/proc/self/maps") as mappings:
        return any(" rw-s " in line and (coverage.folder or "\0") not in line for line in mappings)


def _warm(model_folder: str) -> None:
    from ascendsim.guest import preload

    preload.processor(model_folder)
    kernel.log.clear()
    gc.freeze()


def _connectors() -> list[tuple[str, str, str | None]] | str:
    if _import_error:
        return f"{type(_import_error).__name__}: {_import_error}"
    from ascendsim.guest.adapters import registered_connectors

    return registered_connectors()


def _load(spec: ServerSpec, env: dict[str, str], architectures: list[str]) -> tuple[set[str], list[str]]:
    global _import_error
    gc.disable()  # the import makes millions of objects that all stay alive
    places.scratch, coverage.folder = spec.scratch, spec.coverage
    places.target_folders += spec.packages.values()
    imports.homes.update({name: os.path.dirname(folder) for name, folder in spec.packages.items()})
    with environ.recording(env) as names_read:
        logs.install()
        containment.install()
        imports.install()
        from ascendsim.guest import preload

        preload.virtual_world(spec, commands)
        try:
            preload.target(architectures)
        except (Exception, Unmodelled, SystemExit) as error:
            _import_error = error  # each instance dies of it, as it would have
    gc.freeze()  # keeps the collector from dirtying shared pages in the forks
    gc.enable()
    lines = [line for _, line in kernel.log]
    kernel.log.clear()
    return names_read, lines


def _begin(run: RunSpec) -> None:
    """From here on, a fork of a snapshot and a process that booted for this run must not differ."""
    this.spec = replace(this.spec, run=run)
    entropy.seed(f"{run.seed}/{this.spec.number}")
    watchdog.start()  # a fork has no timers
    gc.freeze()  # which also sets when the collector next runs


def _start(spec: ProcessSpec, entry: bytes) -> None:
    this.spec, logs.wanted = spec, spec.run.verbose
    environ.adopt(spec.env)
    os.chdir(spec.run.folder)
    imports.homes.update(spec.run.user_packages)
    places.target_folders += [os.path.join(imports.homes[name], name) for name in spec.run.connector_packages]
    places.user_packages.update(spec.run.user_packages)
    _begin(spec.run)

    def main() -> None:
        if _import_error:
            blame.die_of(_import_error)
        try:
            path, arguments = pickle.loads(entry)
            module, _, function = path.partition(":")
            getattr(importlib.import_module(module), function)(*arguments)
        except SystemExit as request:
            if request.code:
                blame.die_of(request)
        except BaseException as error:
            blame.die_of(error)
        kernel.post("process.exit", 0)

    kernel.Task(main, "MainThread")
