"""This module starts each command in a session of its own, and ends it with all its descendants."""

import contextlib
import ctypes
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable

import psutil

from ascendsim_backend.messages import Command, Exited

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl
_EXIT_S = 120  # a process that holds an NPU is gone only once the driver has freed it
_SWEEP_S = 2


class Processes:
    """This class starts the supervisor's commands, and makes sure that none of their processes is left behind."""

    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send
        self._sessions: dict[str, int] = {}
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans stay our descendants

    def start(self, command: Command) -> None:
        with open(command.log, "ab") as log:
            process = subprocess.Popen(
                command.argv,
                env=command.env,
                cwd=command.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        self._sessions[command.name] = process.pid

        def watch() -> None:
            code = process.wait()
            if self._sessions.get(command.name) == process.pid:
                self._send(Exited(time.monotonic_ns(), command.name, code))

        threading.Thread(target=watch, daemon=True).start()

    def end(self, name: str) -> bool:
        """End a command and its descendants. Return False if it was already ended."""
        session = self._sessions.pop(name, None)
        if session:
            _kill(lambda process: os.getsid(process.pid) == session)
        return session is not None

    def end_all(self) -> None:
        self._sessions.clear()
        _kill(lambda process: True)


def _kill(chosen: Callable[[psutil.Process], bool]) -> None:
    """Kill the chosen descendants.

    multiprocessing's resource tracker goes last, so that it removes their shared memory.
    """
    deadline = time.monotonic() + _EXIT_S
    while (found := _descendants(chosen)) and time.monotonic() < deadline:
        others = [process for process, is_tracker in found.items() if not is_tracker]
        for process in others or psutil.wait_procs(list(found), _SWEEP_S)[1]:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(others, 1)


def _descendants(chosen: Callable[[psutil.Process], bool]) -> dict[psutil.Process, bool]:
    found = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):
            if chosen(process):
                found[process] = any("multiprocessing.resource_tracker" in word for word in process.cmdline())
    return found
