"""A command reaches the warm server through these functions. A server that fails only costs a cold run."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import psutil

from ascendsim.errors import AscendsimError
from ascendsim.protocol.messages import Channel
from ascendsim.sim.processes.fork_server import ForkServer
from ascendsim.sim.processes.warm import address
from ascendsim.sim.processes.warm.messages import SILENCE_S, Busy, Loan, Order, Status

_START_S = 60
Progress = Callable[[str], None]


class _OtherServerError(OSError):
    """The server runs other code than this command."""


def borrow(order: Order, scratch: Path, progress: Progress) -> ForkServer | None:
    """Return a fork of the warm server, or None if no working server keeps this target."""
    with contextlib.suppress(OSError, EOFError, AscendsimError, psutil.Error):
        try:
            return _borrow(order, scratch, progress)
        except _OtherServerError:
            progress("Restarting the warm server, which runs another ascendsim")
            _start()
            return _borrow(order, scratch, progress)
    return None


def warm(order: Order, progress: Progress) -> None:
    """Start a server if none works, and wait until it has imported the target."""
    try:
        _start()
        with _connected() as channel:
            problem = _request(channel, progress, "warm", order)
    except (OSError, EOFError) as error:
        problem = f"it does not answer ({str(error) or type(error).__name__})"
    if problem:
        remedy = "`ascendsim run single` on this target says more. Commands also work without a warm server."
        raise AscendsimError(f"the warm server cannot keep {order.key.target.name}: {problem}", remedy)


def status() -> Status | None:
    try:
        with _connected() as channel:
            found: Status = _request(channel, lambda text: None, "status")
            return found
    except _OtherServerError:
        _start()
        return status()
    except TimeoutError:
        raise AscendsimError("the warm server does not answer", "`ascendsim warm --stop` ends it.") from None
    except (OSError, EOFError):
        return None


def stop() -> bool:
    """End the server and remove its files. Return whether it was running. Commands that use it go on."""
    running = _end_server()
    with contextlib.suppress(OSError), address.socket_path():
        shutil.rmtree(address.folder())
    return running


def _borrow(order: Order, scratch: Path, progress: Progress) -> ForkServer | None:
    with _connected() as channel:
        loan: Loan | None = _request(channel, progress, "lend", order, scratch)
        if loan is None:
            return None
        channel.send(None)  # The socket must come in a message of its own.
        for descriptor in socket.recv_fds(channel.socket, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]:
            return ForkServer(socket.socket(fileno=descriptor), loan.pid, loan.history, loan.log, borrowed=True)
        raise EOFError


def _request(channel: Channel, progress: Progress, *request: object) -> Any:
    channel.send(request)
    while isinstance(answer := channel.receive(_give_up), Busy):
        progress(answer.what)
        channel.send(None)
    return answer


def _give_up() -> None:
    raise TimeoutError


@contextlib.contextmanager
def _dialled() -> Iterator[tuple[socket.socket, int]]:
    with socket.socket(socket.AF_UNIX) as connection, address.socket_path() as path:
        connection.settimeout(SILENCE_S)
        connection.connect(path)
        yield connection, address.own_peer(connection)


@contextlib.contextmanager
def _connected() -> Iterator[Channel]:
    """Yield a channel to a server that runs this very code. The greeting is the same in every release."""
    with _dialled() as (connection, _):
        if not (greeting := connection.recv(32)):
            raise EOFError
        if greeting != address.identity():
            raise _OtherServerError
        connection.settimeout(None)
        yield Channel(connection, SILENCE_S)


def _end_server() -> bool:
    try:
        with _dialled() as (_, pid):
            server = psutil.Process(pid)
            # The levels end with their channels, unless they are stuck. Forks that a command uses are left alone.
            levels = [each for each in server.children(recursive=True) if _is_level(each)]
    except (OSError, psutil.Error):
        return False
    for process in (server, *levels):
        with contextlib.suppress(psutil.Error):
            process.kill()
    with contextlib.suppress(psutil.Error):
        while server.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
    return True


def _is_level(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return Path(process.cwd()).is_relative_to(address.folder().resolve())
    return False


def _start() -> None:
    """Make sure that a working server of this ascendsim runs. It keeps the targets of the server that it replaces."""
    folder = address.folder()
    folder.mkdir(0o700, exist_ok=True)
    with address.socket_path(), filelock.FileLock(folder / address.LOCK, timeout=_START_S):
        with contextlib.suppress(OSError, EOFError), _connected():
            return
        _end_server()
        with (folder / address.LOG).open("wb") as log:
            # The program forks the server, and exits when that listens. So the server is no child of ours.
            command = [sys.executable, "-P", "-m", "ascendsim.sim.processes.warm.keeper", str(folder)]
            env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
            subprocess.run(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, start_new_session=True, check=False
            )
