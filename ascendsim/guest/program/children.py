"""This module starts, signals and awaits the children of a user's own program. They are simulated processes too."""

import contextlib
import gc
import io
import os
import pickle
import signal
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.program import streams
from ascendsim.guest.shims.stdlib import pipes
from ascendsim.guest.shims.stdlib.multiprocessing import NO_SUCH_PID
from ascendsim.protocol import services
from ascendsim.protocol.commands import Delivery
from ascendsim.protocol.programs import START, Printed

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


@dataclass(eq=False)
class Child:
    """A child has an exit code, and a function that takes what it writes to each of its streams."""

    pid: int
    sinks: dict[int, Callable[[Printed], None]] = field(default_factory=dict)
    on_end: list[Callable[[], None]] = field(default_factory=list)
    exit_code: int | None = None
    waiters: loop.WaitQueue = field(default_factory=loop.WaitQueue)

    def wait(self, timeout_s: float | None = None) -> int | None:
        if self.exit_code is None:
            self.waiters.wait(timeout_s)
        return self.exit_code


_children: dict[int, Child] = {}  # by pid
at_exit: list[Callable[[], object]] = []  # These run when the process ends, the last one first.


def _adopted(number: int) -> Child:
    return _children.setdefault(NO_SUCH_PID + number, Child(NO_SUCH_PID + number))


def start(name: str, env: Mapping[str, str], function: str, arguments: tuple[Any, ...], held: list[int]) -> Child:
    """Start a process that runs a function of `start.py`. It holds the writing ends of some pipes."""
    entry = pickle.dumps((f"{START}:{function}", arguments))
    return _adopted(loop.call(services.Programs.start, name, dict(env), entry, held))


def fork(held: list[int]) -> Child | None:
    """Fork this process. Return the child in the parent, and None in the child."""
    thread = loop.current()
    assert thread is not None
    if number := loop.call(services.Programs.copy, thread.ident, [*sorted(pipes.held), *held]):
        return _adopted(number)
    _children.clear()
    at_exit.clear()
    return None


def leave(code: int) -> NoReturn:
    """End this process, with the instances that it has started."""
    loop.call(services.Programs.leave, code)
    loop.park()


def finish(code: int) -> NoReturn:
    """End this process as Python does: wait for its threads, run its handlers, and flush its files."""
    for thread in loop.threads[1:]:
        is_users = thread.handle and not thread.started_at and not thread.name.startswith("ThreadPoolExecutor")
        if is_users and not thread.handle.daemon:
            thread.handle.join()
    while at_exit:
        with attribution.printing_errors():
            attribution.pass_on(at_exit.pop())
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                each.flush()
    leave(code)


def is_simulated(pid: int) -> bool:
    return pid > NO_SUCH_PID


def family(pid: int) -> dict[int, int]:
    """Return the process, if it lives, and its living descendants. Each comes with its parent."""
    number = pid - NO_SUCH_PID if is_simulated(pid) else this_process().spec.number
    found = loop.call(services.Programs.family, number)
    return {NO_SUCH_PID + each: NO_SUCH_PID + parent for each, parent in found.items()}


def send_signal(pid: int, number: int) -> None:
    """End a process. No handler of the signal runs, because a simulated process gets no signals."""
    if number not in _ENDING_SIGNALS:
        unsupported(f"the signal {signal.Signals(number).name}")
    loop.call(services.Processes.kill, pid - NO_SUCH_PID, -number)


def _kill(pid: int, number: int) -> None:
    if pid not in family(pid):
        raise emulated(ProcessLookupError(f"no process {pid}"))
    if number:
        send_signal(pid, number)


def _kill_group(pid: int, number: int) -> None:
    """Signal a process and its descendants. Each process counts as the leader of a group."""
    members = family(pid)
    if not (members or number):
        raise emulated(ProcessLookupError(f"no process group {pid}"))
    for member in members if number else ():
        send_signal(member, number)


def _wait_for(pid: int, options: int) -> tuple[int, int]:
    if pid not in _children:
        raise emulated(ChildProcessError(f"no child {pid}"))
    code = _children[pid].wait(0 if options & os.WNOHANG else None)
    if code is None:
        return 0, 0
    return pid, code << 8 if code >= 0 else -code


def _fork() -> int:
    child = fork([])
    return child.pid if child else 0


def _exit(code: int) -> NoReturn:
    if error := sys.exc_info()[1]:  # A child often prints its exception, and only passes an exit code on.
        attribution.check_for_gap(error)
    leave(code)


def _replace(name: str, virtual: Callable[..., Any], *, takes_pid: bool) -> None:
    """Replace a function of `os` in the simulated threads. The fork server itself needs the real one."""
    real = getattr(os, name)

    def choose(*args: Any) -> Any:
        is_virtual = loop.current() and (not takes_pid or is_simulated(args[0]))
        return attribution.pass_on(virtual if is_virtual else real, *args)

    setattr(os, name, choose)


def _printed(number: int, printed: Printed) -> None:
    child = _children.get(NO_SUCH_PID + number)
    sinks = child.sinks if child else {}
    sinks.get(printed.descriptor, streams.write)(printed)


def _ended(number: int, code: int) -> None:
    child = _adopted(number)
    child.exit_code = code
    child.waiters.notify(None)
    while child.on_end:
        child.on_end.pop()()


def install() -> None:
    loop.deliveries.add(Delivery.child_printed, _printed)
    loop.deliveries.add(Delivery.child_ended, _ended)
    _replace("kill", _kill, takes_pid=True)
    _replace("killpg", _kill_group, takes_pid=True)
    _replace("waitpid", _wait_for, takes_pid=True)
    _replace("getpgid", lambda pid: pid, takes_pid=True)
    _replace("fork", _fork, takes_pid=False)
    _replace("_exit", _exit, takes_pid=False)
    for name in ("setsid", "setpgrp", "setpgid"):  # The real ones would take this process out of its server's group.
        _replace(name, lambda *args: None, takes_pid=False)
