"""A snapshot is a booted cluster, from which many runs can begin.

Its processes are kept as they were once every instance was ready, and each run gets forks of them. The coordinator
is not copied. It boots again, with a recording of what the processes answered, and so reaches the same state.
"""

import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascendsim.protocol.commands import Command
from ascendsim.sim.processes.guests import Guest, GuestConnection
from ascendsim.sim.turns import Process


@dataclass
class _Recorded:
    """This connection keeps each answer of its process."""

    guest: Guest
    tape: list[bytes]

    def send(self, command: Any, *arguments: Any, **options: Any) -> None:
        self.guest.send(command, *arguments)

    def receive(self) -> Any:
        self.tape.append(pickle.dumps(answer := self.guest.receive()))
        return answer

    def end(self) -> None:
        self.guest.end()


@dataclass
class _Played:
    """This connection gives the answers that were kept, and has no process."""

    tape: Iterator[bytes]

    def send(self, command: Any, *arguments: Any, **options: Any) -> None:
        pass

    def receive(self) -> Any:
        return pickle.loads(next(self.tape))

    def end(self) -> None:
        pass


class Snapshot:
    """A snapshot serves one run at a time.

    The first run takes it. All runs must have the same instances, model and runner.
    """

    def __init__(self, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self._tapes: list[list[bytes]] = []  # Each process of the boot has one.
        self.obstacle: str | None = None  # This says why the snapshot could not be taken.
        self._guests: list[Guest] = []
        self._files: set[Path] = set()

    @property
    def taken(self) -> bool:
        return bool(self._guests)

    def forker(self) -> Callable[[Guest], GuestConnection]:
        """Return the function that gives a run its processes while it boots."""
        if self.taken:
            tapes = iter(self._tapes)
            return lambda server: _Played(iter(next(tapes)))
        self._tapes = []
        return self._recorded_fork

    def _recorded_fork(self, server: Guest) -> _Recorded:
        self._tapes.append([])
        return _Recorded(server.fork(), self._tapes[-1])

    def branch(self, processes: Sequence[Process]) -> None:
        """Give each of the run's living processes a fork to go on in. If that cannot be done, set `obstacle`."""
        if not self.taken:
            guests = [process.guest.guest for process in processes if isinstance(process.guest, _Recorded)]
            if shared := next(filter(None, (guest.ask(Command.shared_memory) for guest in guests)), None):
                for process, guest in zip(processes, guests, strict=True):
                    process.guest = guest
                self.obstacle = (
                    f"a process has the shared memory {shared}, where its forks would see each other's writes"
                )
                return
            self._guests, self._files = guests, set(self.folder.rglob("*"))
        for process in processes:
            process.guest = _Played(iter(()))  # so that the originals outlive a failure below
        for process, guest in zip(processes, self._guests, strict=True):
            process.guest = guest.fork()

    def tidy(self) -> None:
        """Remove the files that a run has left."""
        for path in sorted(set(self.folder.rglob("*")) - self._files, reverse=True):
            path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()

    def close(self) -> None:
        while self._guests:
            self._guests.pop().end()
        shutil.rmtree(self.folder, ignore_errors=True)
