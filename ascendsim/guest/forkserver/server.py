"""This module is the command loop of a fork server, and of every process that is forked from one."""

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

from ascendsim.guest.eventloop import containment, logs, loop, thread_switches, watchdog
from ascendsim.guest.eventloop.simulated_process import SimulatedProcess
from ascendsim.guest.forkserver import environ
from ascendsim.guest.instrument import attribution, coverage, imports, locations, process_context
from ascendsim.guest.instrument.unsupported import Unmodelled
from ascendsim.guest.shims.stdlib import entropy
from ascendsim.protocol import Channel, ProcessSpec, RunSpec, ServerSpec

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
_process = SimulatedProcess()
_import_error: BaseException | None = None
commands: dict[str, Callable[..., Any]] = {"run": loop.run_turn}  # none of them may run a simulated thread but this


def serve(descriptor: int) -> NoReturn:
    faulthandler.enable()
    _die_with_parent()
    channel = Channel(socket.socket(fileno=descriptor))
    commands.update(load=_load, end=_end, connectors=_connectors, warm=_warm, begin=_begin)
    commands.update(shares_memory=_shares_memory)
    process_context.install(_process)
    loop.handle(start=_start, switch_threads=thread_switches.enable)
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
    """Make Linux end this process with its parent, even if the parent gets SIGKILL while this process is busy."""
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
    """Return whether this process has shared memory, other than the records of coverage."""
    with open("/proc/self/maps") as mappings:
        return any(" rw-s " in line and not coverage.is_record(line) for line in mappings)


def _warm(model_folder: str) -> None:
    from ascendsim.guest.forkserver import preload

    preload.processor(model_folder)
    loop.log.clear()
    gc.freeze()


def _connectors() -> list[tuple[str, str, str | None]] | str:
    if _import_error:
        return f"{type(_import_error).__name__}: {_import_error}"
    from ascendsim.guest.compat.adapters import registered_connectors

    return registered_connectors()


def _load(spec: ServerSpec, env: dict[str, str], architectures: list[str]) -> tuple[set[str], list[str]]:
    global _import_error
    gc.disable()  # the import makes millions of objects that all stay alive
    locations.set_scratch(spec.scratch)
    coverage.record_in(spec.coverage)
    locations.add_target(spec.packages.values())
    imports.add_packages({name: os.path.dirname(folder) for name, folder in spec.packages.items()})
    with environ.recording(env) as names_read:
        logs.install()
        containment.install()
        imports.install()
        from ascendsim.guest.forkserver import preload

        preload.virtual_world(spec, commands)
        try:
            preload.target(architectures)
        except (Exception, Unmodelled, SystemExit) as error:
            _import_error = error  # each instance dies of it, as it would have
    gc.freeze()  # keeps the collector from dirtying shared pages in the forks
    gc.enable()
    lines = [line for _, line in loop.log]
    loop.log.clear()
    return names_read, lines


def _begin(run: RunSpec) -> None:
    """Take the run's own seed. From here on, a fork of a snapshot must not differ from a newly booted process."""
    _process.spec = replace(_process.spec, run=run)
    entropy.seed(f"{run.seed}/{_process.spec.number}")
    watchdog.start()  # a fork has no timers
    gc.freeze()  # which also sets when the collector next runs


def _start(spec: ProcessSpec, entry: bytes) -> None:
    _process.spec = spec
    logs.show(spec.run.verbose)
    environ.adopt(spec.env)
    os.chdir(spec.run.folder)
    imports.add_packages(spec.run.user_packages)
    locations.add_user_packages(spec.run)
    _begin(spec.run)

    def main() -> None:
        if _import_error:
            attribution.die_of(_import_error)
        try:
            path, arguments = pickle.loads(entry)
            module, _, function = path.partition(":")
            getattr(importlib.import_module(module), function)(*arguments)
        except SystemExit as request:
            if request.code:
                attribution.die_of(request)
        except BaseException as error:
            attribution.die_of(error)
        loop.post("process.exit", 0)

    loop.SimThread(main, "MainThread")
