"""This module is the command loop of a fork server, and of every process that is forked from one."""

import faulthandler
import gc
import importlib
import os
import pickle
import socket
import traceback
from dataclasses import replace
from typing import NoReturn

from ascendsim.guest.eventloop import logs, loop, shared_files, thread_switches, watchdog
from ascendsim.guest.eventloop.simulated_process import SimulatedProcess
from ascendsim.guest.forkserver import debugger, environ, loading, own_process, precompile
from ascendsim.guest.instrument import attribution, coverage, imports, locations, process_context
from ascendsim.guest.instrument.unsupported import Unmodelled
from ascendsim.guest.shims.stdlib import entropy
from ascendsim.protocol import services
from ascendsim.protocol.commands import Command, Delivery, Handlers, Server
from ascendsim.protocol.messages import OWN_CRASH, AwaitsEarlierTurns, Channel, ImportFailure, ProcessSpec, RunSpec

_STDERR = 2
_process = SimulatedProcess()


def serve(descriptor: int) -> NoReturn:
    """Answer the coordinator's commands, until it closes the channel."""
    faulthandler.enable()
    own_process.die_with_parent()
    channel, commands = Channel(socket.socket(fileno=descriptor)), _commands()
    process_context.install(_process)
    debugger.install(lambda: channel)
    shared_files.install(lambda: _await_earlier_turns(channel))
    loop.deliveries.add(Delivery.start, _start)
    loop.deliveries.add(Delivery.forked, _forked)
    loop.deliveries.add(Delivery.switch_threads, thread_switches.enable)
    try:
        while True:
            name, *arguments = channel.receive()
            if name == Server.expect_fork.__name__:
                channel = _fork(channel)
            else:
                channel.send(commands.handle(name, *arguments))
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException as error:
        os.write(_STDERR, "".join([OWN_CRASH, *traceback.format_exception(error)]).encode(errors="replace"))
        os._exit(1)


def _await_earlier_turns(channel: Channel) -> None:
    channel.send(AwaitsEarlierTurns())
    channel.receive()


def _commands() -> Handlers:
    """Return the commands that need no torch. `load_world` adds the others."""
    commands = Handlers()
    commands.add(Server.load_world, lambda env, generation: loading.load_world(commands, env, generation))
    commands.add(Server.load_libraries, loading.load_libraries)
    commands.add(Server.load_target, loading.load_target)
    commands.add(Server.load_model, loading.load_model)
    commands.add(Server.switches, environ.switches)
    commands.add(Server.libraries, loading.libraries)
    commands.add(Server.connectors, _connectors)
    commands.add(Server.try_import, _try_import)
    commands.add(Server.compile_share, precompile.compile_share)
    commands.add(Server.end, own_process.end_child)
    commands.add(Server.reap, own_process.reap_children)
    commands.add(Server.outlive_parent, own_process.outlive_parent)
    commands.add(Server.move_to, own_process.move_to)
    commands.add(Server.use_huge_pages, own_process.use_huge_pages)
    commands.add(Command.run, loop.run_turn)
    commands.add(Command.begin, _begin)
    commands.add(Command.shared_memory, own_process.shared_memory)
    return commands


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
    own_process.die_with_parent()
    channel.socket.close()
    return Channel(connection)


def _connectors() -> list[tuple[str, str, str | None]] | str:
    if error := loading.import_error():
        return f"{type(error).__name__}: {error}"
    from ascendsim.guest.compat.adapters import registered_connectors

    return registered_connectors()


def _try_import(spec: ProcessSpec, module: str) -> ImportFailure | None:
    _process.spec = spec
    try:
        try:
            if error := loading.import_error():
                raise error
            attribution.pass_on(importlib.import_module, module)
        except (Exception, SystemExit) as error:
            attribution.check_for_gap(error)
            return ImportFailure(*attribution.described(error), False)
    except Unmodelled as gap:
        return ImportFailure(gap.what, gap.where, True)
    return None


def _begin(run: RunSpec) -> None:
    """Take the run's own seed. From here on, a fork of a snapshot must not differ from a newly booted process."""
    runner = _process.spec.run.runner  # A follower keeps its own.
    _process.spec = replace(_process.spec, run=replace(run, runner=runner))
    entropy.seed(f"{run.seed}/{_process.spec.number}")
    watchdog.start()  # a fork has no timers
    gc.freeze()  # which also sets when the collector next runs


def _forked(spec: ProcessSpec, thread: int) -> None:
    """Become the child of a simulated process that has called `os.fork`."""
    _process.spec = replace(_process.spec, name=spec.name, number=spec.number)
    entropy.seed(f"{spec.run.seed}/{spec.number}")
    watchdog.start()
    loop.go_on_alone(thread)


def _start(spec: ProcessSpec, entry: bytes) -> None:
    _process.spec = spec
    faulthandler.disable()  # Some libraries have replaced its handlers with their own, which show no Python stack.
    faulthandler.enable(_STDERR)
    logs.show(spec.run.verbose)
    environ.adopt(spec.env)
    os.chdir(spec.run.folder)
    if spec.run.watch.reached:
        coverage.move_to(spec.run.watch.reached)
    imports.add_packages(spec.run.user_packages)
    locations.add_user_packages(spec.run)
    _begin(spec.run)

    def main() -> None:
        if error := loading.import_error():
            attribution.die_of(error)
        try:
            path, arguments = pickle.loads(entry)
            module, _, function = path.partition(":")
            getattr(importlib.import_module(module), function)(*arguments)
        except SystemExit as request:
            if request.code:
                attribution.die_of(request)
        except BaseException as error:
            attribution.die_of(error)
        loop.post(services.Processes.exit, 0)

    loop.SimThread(main, "MainThread")
