"""This module keeps a simulated process away from this machine's network, programs, processes and files."""

import _posixsubprocess
import errno
import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from ascendsim.guest.eventloop import loop, shared_files
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.unsupported import WithheldError

_NETWORK = {"socket.bind", "socket.connect", "socket.sendto", "socket.sendmsg"}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo"}
_PROGRAMS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"}
_PROCESSES = {"os.kill", "os.killpg", "os.fork", "os.forkpty"}
_READS = {"open", "os.listdir", "os.scandir"}
_CHANGES = {"os.mkdir": 1, "os.remove": 1, "os.rename": 2, "os.rmdir": 1, "os.truncate": 1, "shutil.rmtree": 1}  # paths
_FILES = _READS | _CHANGES.keys()
_NO_FOLDER = -1
_WATCHED = _NETWORK | _LOOKUPS | _PROGRAMS | _PROCESSES | _FILES
_paths_read: set[str] | None = None
network_watchers: list[Callable[[object], None]] = []  # These get each address that is withheld.


class _NoProgramError(WithheldError, FileNotFoundError):
    """The target has tried to run another program. To the target, that program is not installed."""


def _check_change(path: Any) -> None:
    """Refuse to change a file outside the scratch folder. That would outlive the run, and could affect other runs."""
    if isinstance(path, int) or not loop.current():
        return
    full = os.path.abspath(os.fsdecode(path))
    if full.startswith((sys.pycache_prefix or "\0", os.devnull)):
        return
    if locations.in_scratch(full := os.path.realpath(full)):
        return
    if full.startswith("/dev/shm/"):
        raise WithheldError(errno.EROFS, "shared memory in /dev/shm")
    # A user's own code may write where it likes.
    if locations.is_upstream(sys._getframe(2)) and not locations.is_client(locations.here()):
        raise WithheldError(errno.EROFS, f"writing to {os.path.dirname(full)}, outside the run's folder")
    shared_files.wait_for_earlier_turns()


def _changed_paths(event: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    if event == "open":
        return arguments[:1] if arguments[2] & (os.O_CREAT | os.O_WRONLY | os.O_RDWR) else ()
    if event in ("os.remove", "os.rmdir") and arguments[1] != _NO_FOLDER:  # `shutil.rmtree` has had its own event.
        return ()
    if event == "os.mkdir" and os.path.isdir(arguments[0]):
        return ()
    return arguments[: _CHANGES.get(event, 0)]


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _WATCHED:
        return
    if event in _FILES and arguments[0] is not None:
        shared_files.note_access(arguments[0])
    for path in _changed_paths(event, arguments):
        _check_change(path)
    if event in _READS and _paths_read is not None and isinstance(arguments[0], str | os.PathLike):
        _paths_read.add(os.fsdecode(arguments[0]))
    if event in _LOOKUPS or (event in _NETWORK and arguments[0].family != socket.AF_UNIX):
        address = arguments[1] if event in _NETWORK else arguments[0]
        for watcher in network_watchers:
            watcher(address)
        raise WithheldError(errno.ENETUNREACH, f"plain network access ({event} {address})")
    if event in _PROGRAMS:
        raise _NoProgramError(errno.ENOENT, f"running the program {os.fsdecode(arguments[0])}")
    if event in _PROCESSES and loop.current():
        raise WithheldError(errno.EPERM, f"{event} on a real process")


def _refuse_fork_exec(command: Sequence[str | bytes], *settings: Any) -> NoReturn:
    """Stand in for the call with which the real `multiprocessing` starts a process. That call has no audit event."""
    raise WithheldError(errno.EPERM, f"starting {os.path.basename(os.fsdecode(command[0]))} as a real process")


@contextmanager
def recording_reads() -> Iterator[set[str]]:
    """Collect the files that are opened and the folders that are listed. A second audit hook would slow every run."""
    global _paths_read
    _paths_read = set()
    try:
        yield _paths_read
    finally:
        _paths_read = None


def install() -> None:
    sys.addaudithook(_audit)
    vars(_posixsubprocess)["fork_exec"] = _refuse_fork_exec
