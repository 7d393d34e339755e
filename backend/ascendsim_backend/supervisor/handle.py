"""The backend talks to its supervisor through this class."""

import socket
import subprocess
import sys
from collections import deque
from collections.abc import Awaitable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, overload

from ascendsim.errors import AscendsimError
from ascendsim.events import Event
from ascendsim.protocol.commands import Arguments, Declared, Result
from ascendsim_backend.messages import Reply

NO_NAMESPACE_REMEDY = (
    "Without one, Mooncake (ports 15000-17000) and torch.distributed listen on every address of this machine, with no "
    "authentication, for as long as the run lasts. To accept that, pass --host-network, or export "
    "ASCENDSIM_HOST_NETWORK=1, which also reaches `tox -e npu`."
)


class Supervisor:
    """This is the backend's handle on the supervisor process, which owns the real servers."""

    def __init__(self, folder: Path, log: Path, *, isolated: bool) -> None:
        self.socket_path, self._log = str(folder / "supervisor"), log
        self._events: deque[Event] = deque()
        ours, theirs = socket.socketpair()
        words = [str(theirs.fileno()), self.socket_path, "isolated" if isolated else "shared"]
        with theirs, log.open("ab") as out:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ascendsim_backend.supervisor", *words],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is ours to handle
            )
        self._link = Connection(ours.detach())
        if refusal := self._receive():
            self.close()
            raise AscendsimError(f"cannot make a network namespace: {refusal.strerror}", NO_NAMESPACE_REMEDY)

    def tell(self, request: Declared[Arguments, object], *arguments: Arguments.args, **_: Arguments.kwargs) -> None:
        """Call a method of the supervisor's `Service`, and do not wait for it."""
        self._link.send((False, request.__name__, arguments))

    @overload
    def ask(
        self, request: Declared[Arguments, Awaitable[Result]], *arguments: Arguments.args, **_: Arguments.kwargs
    ) -> Result: ...
    @overload
    def ask(
        self, request: Declared[Arguments, Result], *arguments: Arguments.args, **_: Arguments.kwargs
    ) -> Result: ...
    def ask(self, request: Any, *arguments: Any, **_: Any) -> Any:
        """Call a method of the supervisor's `Service`, and return its result."""
        self._link.send((True, request.__name__, arguments))
        while not isinstance(message := self._receive(), Reply):
            self._events.append(message)
        return message.value

    def next_event(self, seconds: float) -> Event | None:
        if not self._events and self._link.poll(seconds):
            self._events.append(self._receive())
        return self._events.popleft() if self._events else None

    def close(self) -> None:
        """End the supervisor, and wait until every process that it started is gone."""
        self._link.close()
        self._process.wait()

    def _receive(self) -> Any:
        try:
            return self._link.recv()
        except (EOFError, ConnectionError):
            raise AscendsimError(
                "the process that runs the servers has died", "Read its log.", str(self._log)
            ) from None
