"""With this module, psutil finds and ends simulated processes. Test fixtures use it to stop a server's whole tree."""

import os
import signal
from collections.abc import Iterable
from typing import Any

import psutil

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.program import children
from ascendsim.guest.shims.stdlib.multiprocessing import NO_SUCH_PID
from ascendsim.guest.shims.stdlib.time import monotonic
from ascendsim.protocol import services

_POLL_S = 0.1


class Process:
    """This stands in for `psutil.Process`, for a simulated process."""

    def __init__(self, pid: int) -> None:
        self.pid = pid

    def is_running(self) -> bool:
        return self.pid in children.family(self.pid)

    def status(self) -> str:
        return psutil.STATUS_RUNNING if self.is_running() else psutil.STATUS_DEAD

    def children(self, recursive: bool = False) -> list["Process"]:
        family = children.family(self.pid)
        own = next(iter(family), self.pid) if self.pid == os.getpid() else self.pid
        return [Process(pid) for pid, parent in family.items() if parent == own or (recursive and pid != own)]

    def send_signal(self, number: int) -> None:
        if not self.is_running():
            raise emulated(psutil.NoSuchProcess(self.pid))
        children.send_signal(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def wait(self, timeout: float | None = None) -> int | None:
        if _wait_procs([self], timeout)[1]:
            raise emulated(psutil.TimeoutExpired(timeout or 0, self.pid))
        return loop.call(services.Processes.exit_code, self.pid - NO_SUCH_PID)


def _wait_procs(
    procs: Iterable[Any], timeout: float | None = None, callback: Any = None
) -> tuple[list[Any], list[Any]]:
    procs, began_s = list(procs), monotonic()
    while (alive := [each for each in procs if each.is_running()]) and (
        timeout is None or monotonic() < began_s + timeout
    ):
        loop.sleep(_POLL_S)
    return [each for each in procs if each not in alive], alive


class _AnyProcess(psutil.Process):
    """This is psutil's own class for a real process, whose children are simulated."""

    def __new__(cls, pid: int | None = None) -> Any:
        if pid is None or not children.is_simulated(pid):
            return super().__new__(cls)
        if pid not in children.family(pid):
            raise emulated(psutil.NoSuchProcess(pid))
        return Process(pid)

    def children(self, recursive: bool = False) -> list[Any]:
        return Process(self.pid).children(recursive) if self.pid == os.getpid() else []


def install() -> None:
    exists = psutil.pid_exists

    def pid_exists(pid: int) -> bool:
        return pid in children.family(pid) if children.is_simulated(pid) else exists(pid)

    vars(psutil).update(Process=_AnyProcess, wait_procs=_wait_procs, pid_exists=pid_exists)
