"""The keeper is the warm server's main process. Its arguments are `FOLDER [IDLE_SECONDS]`."""

import contextlib
import json
import os
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NoReturn

from ascendsim.files.atomic import replace_file
from ascendsim.protocol.commands import Server
from ascendsim.protocol.messages import Channel
from ascendsim.sim.processes.fork_server import ForkServer
from ascendsim.sim.processes.scratch import make_scratch
from ascendsim.sim.processes.warm import address
from ascendsim.sim.processes.warm.levels import Levels, Progress
from ascendsim.sim.processes.warm.messages import HEARTBEAT_S, Busy, Loan, Order, Status

IDLE_S = 30 * 60
_TIDY_EVERY_S = 60


class Keeper:
    """The keeper answers the commands that connect to its socket."""

    def __init__(self, folder: Path, idle_s: float) -> None:
        self._folder, self._idle_s, self._identity = folder, idle_s, address.identity()
        shutil.rmtree(folder / address.LEVELS, ignore_errors=True)
        (folder / address.LEVELS).mkdir()
        self._levels, self._worker = Levels(folder / address.LEVELS), ThreadPoolExecutor(1)
        self._used_s, self._doing = time.monotonic(), "Waiting for the warm server"
        self._targets: dict[str, str] = {}  # the folder of each target that the user asked for -> its name
        with contextlib.suppress(OSError, ValueError):
            self._targets = json.loads((folder / address.TARGETS).read_text())

    def serve(self, listener: socket.socket) -> None:
        """Serve until nobody has used the server for a while, or until its socket is removed."""
        listener.settimeout(1)
        tidied_s = time.monotonic()
        while time.monotonic() < self._used_s + self._idle_s and os.path.exists(address.SOCKET):
            with contextlib.suppress(TimeoutError):
                threading.Thread(target=self._answer, args=[listener.accept()[0]], daemon=True).start()
            if time.monotonic() > tidied_s + _TIDY_EVERY_S:
                tidied_s = time.monotonic()
                self._worker.submit(self._levels.tidy)

    def _answer(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError, EOFError):
            address.own_peer(connection)
            connection.sendall(self._identity)
            channel = Channel(connection)
            name, *arguments = channel.receive()
            requests: dict[str, Callable[..., None]] = {"status": self._status, "warm": self._warm, "lend": self._lend}
            requests[name](channel, *arguments)

    def _status(self, channel: Channel) -> None:
        channel.send(Status(os.getpid(), list(self._targets.values()), self._used_s + self._idle_s - time.monotonic()))

    def _warm(self, channel: Channel, order: Order) -> None:
        def warm(progress: Progress) -> str | None:
            scratch = make_scratch(self._folder / address.LEVELS)
            try:
                if (server := self._levels.lend(order, scratch, progress)) is None:
                    return "a process died while it imported the target"
                with contextlib.closing(server):
                    answer = server.ask(Server.connectors)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            self._levels.catch_up(progress)
            return f"its import fails with {answer}" if isinstance(answer, str) else None

        self._targets = self._targets | {str(order.key.target.ascend.root): order.key.target.name}
        replace_file(self._folder / address.TARGETS, json.dumps(self._targets).encode())
        channel.send(self._work(channel, warm))

    def _lend(self, channel: Channel, order: Order, scratch: Path) -> None:
        server: ForkServer | None = None
        if str(order.key.target.ascend.root) in self._targets:
            server = self._work(channel, lambda progress: self._levels.lend(order, scratch, progress))
        if server is None:
            channel.send(None)
            return
        with server.channel.socket as theirs:  # The fork ends when the command closes its copy of this.
            channel.send(Loan(server.pid, server.history, server.log))
            channel.receive()
            socket.send_fds(channel.socket, [b"f"], [theirs.fileno()])
        self._worker.submit(self._levels.catch_up, self._show)

    def _work(self, channel: Channel, job: Callable[[Progress], Any]) -> Any:
        """Run a job in the levels' thread, and tell the command that we are alive. If the command leaves, stop."""
        left = threading.Event()

        def progress(text: str) -> None:
            self._show(text)
            if left.is_set():
                raise EOFError

        self._used_s = time.monotonic()
        future: Future[Any] = self._worker.submit(job, progress)
        try:
            while not wait([future], HEARTBEAT_S).done:
                channel.send(Busy(self._doing))
                channel.receive()
        finally:
            left.set()
        return future.result()

    def _show(self, text: str) -> None:
        self._used_s, self._doing = time.monotonic(), text


def main(folder: Path, idle_s: float) -> NoReturn:
    ready, tell_ready = os.pipe()
    if os.fork():
        os.close(tell_ready)
        os.read(ready, 1)
        os._exit(0)
    try:
        os.chdir(folder)
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit())
        keeper, listener = Keeper(folder, idle_s), socket.socket(socket.AF_UNIX)
        Path(address.SOCKET).unlink(missing_ok=True)
        listener.bind(address.SOCKET)
        listener.listen()
        os.close(tell_ready)
        with contextlib.suppress(SystemExit):
            keeper.serve(listener)
        if os.path.exists(address.SOCKET):  # Otherwise the folder is gone, and its name may be another server's.
            shutil.rmtree(folder, ignore_errors=True)
    except BaseException:
        traceback.print_exc()
    os._exit(0)  # The levels end when their channels close.


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else IDLE_S)
