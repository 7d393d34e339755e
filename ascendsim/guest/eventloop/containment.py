"""This module keeps a simulated process away from this machine's network, programs, processes and files."""

import errno
import os
import socket
import sys
from typing import Any

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.unsupported import WithheldError

_NETWORK = {"socket.bind", "socket.connect", "socket.sendto", "socket.sendmsg"}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo"}
_PROGRAMS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"}
_PROCESSES = {"os.kill", "os.killpg", "os.fork", "os.forkpty"}
_WATCHED = _NETWORK | _LOOKUPS | _PROGRAMS | _PROCESSES


class _NoProgramError(WithheldError, FileNotFoundError):
    pass


def _check_creation(path: Any) -> None:
    """Refuse a new file outside the scratch folder. It would outlive the run, and could affect other runs."""
    if isinstance(path, int) or not loop.current():
        return
    full = os.path.abspath(os.fsdecode(path))
    if full.startswith((locations.scratch(), sys.pycache_prefix or "\0", os.devnull)):
        return
    if full.startswith("/dev/shm/"):
        raise WithheldError(errno.EROFS, "shared memory in /dev/shm")
    if locations.is_upstream(sys._getframe(2)):  # a user's own class may write where it likes
        raise WithheldError(errno.EROFS, f"writing to {os.path.dirname(full)}, outside the run's folder")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT):
        _check_creation(arguments[0])
    if event not in _WATCHED:
        return
    if event in _LOOKUPS or (event in _NETWORK and arguments[0].family != socket.AF_UNIX):
        address = arguments[1] if event in _NETWORK else arguments[0]
        raise WithheldError(errno.ENETUNREACH, f"plain network access ({event} {address})")
    if event in _PROGRAMS:
        raise _NoProgramError(errno.ENOENT, f"running the program {os.fsdecode(arguments[0])}")
    if event in _PROCESSES and loop.current():
        raise WithheldError(errno.EPERM, f"{event} on a real process")


def install() -> None:
    sys.addaudithook(_audit)
