"""A fork server imports a target once. Every simulated process is then a fork of such a server."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import psutil

from ascendsim.errors import TargetError
from ascendsim.files.package import PACKAGE
from ascendsim.launch.environment import write_metadata
from ascendsim.protocol.commands import Arguments, Declared, Result, Server
from ascendsim.protocol.messages import SCRATCH, Coverage, Imported, TargetSpec
from ascendsim.sim.processes.guests import Guest, StalledError
from ascendsim.targets.target import Target
from ascendsim.targets.upstream_names import lost_names

_MOST_COMPILERS = 7
_BOOT = PACKAGE / "guest/forkserver/boot.py"


@dataclass(frozen=True)
class Interpreter:
    """These settings decide everything that a fork server does before it imports the target."""

    runtime: tuple[Path, ...]
    bytecode: Path
    generation: str
    hash_seed: str
    library_path: str | None  # Some builds of Python do not start without their LD_LIBRARY_PATH.


@dataclass(frozen=True)
class ServerKey:
    """Two runs can share a fork server only if their keys are equal."""

    interpreter: Interpreter
    target: Target
    coverage: Coverage

    @classmethod
    def of(cls, target: Target, generation: str = "A2", hash_seed: str = "0", *, coverage: Coverage = "") -> Self:
        library_path = os.environ.get("LD_LIBRARY_PATH")
        return cls(Interpreter(target.runtime, target.bytecode, generation, hash_seed, library_path), target, coverage)


@dataclass(frozen=True)
class History:
    """A history says what a server has imported so far. A fork of the server starts with the same history."""

    variables: Mapping[str, str | None] = field(default_factory=dict)  # the values that the imports read
    log: tuple[str, ...] = ()
    architectures: frozenset[str] = frozenset()
    coverage: str = ""  # the folder with the records of coverage, relative to the scratch folder


class ForkServer(Guest):
    """This is the coordinator's end of a fork server."""

    def __init__(self, connection: socket.socket, pid: int, history: History, log: Path, *, borrowed: bool) -> None:
        super().__init__(connection, pid, borrowed=borrowed)
        self.history, self.log, self.scratch = history, log, log.parent
        self._process = psutil.Process(pid)  # It knows whether the id has been given to another process.
        self._popen: subprocess.Popen[bytes] | None = None
        self._has_huge_pages = False

    @classmethod
    def start(cls, interpreter: Interpreter, scratch: Path, *, borrowed: bool = False) -> Self:
        """Start a server that has imported nothing yet. It dies with the thread that calls this."""
        env = {
            "PYTHONHASHSEED": interpreter.hash_seed,
            "PYTHONUTF8": "1",
        }
        if interpreter.library_path is not None:
            env["LD_LIBRARY_PATH"] = interpreter.library_path
        ours, theirs = socket.socketpair()
        with theirs, (log := _new_log(scratch)).open("ab") as stream:
            popen = subprocess.Popen(
                # -S and -P keep every package of ours and of the user's off the target's path.
                [
                    sys.executable,
                    "-B",
                    "-S",
                    "-P",
                    _BOOT,
                    str(theirs.fileno()),
                    interpreter.bytecode,
                    *interpreter.runtime,
                ],
                env=env,
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # We handle Ctrl-C, and one signal then reaches all the server's forks.
            )
        server = cls(ours, popen.pid, History(), log, borrowed=borrowed)
        server._popen = popen
        return server

    def branch(self, scratch: Path) -> "ForkServer":
        """Return a fork of this server that is a server too, with its own scratch folder and its own lifetime."""
        self.ask(Server.reap)
        fork = self.fork()
        server = ForkServer(fork.channel.socket, fork.pid, self.history, _new_log(scratch), borrowed=self.borrowed)
        server.ask(Server.outlive_parent)
        server.ask(Server.move_to, str(scratch), str(server.log))
        return server

    def load_world(self, env: Mapping[str, str], generation: str) -> Imported:
        self._ask_to_load(Server.move_to, str(self.scratch), str(self.log))
        return self._loaded(env, self._ask_to_load(Server.load_world, env, generation))

    def load_libraries(self, env: Mapping[str, str], names: Sequence[str]) -> Imported:
        return self._loaded(env, self._ask_to_load(Server.load_libraries, env, names))

    def load_target(self, env: Mapping[str, str], key: ServerKey) -> Imported:
        target, name = key.target, uuid.uuid4().hex
        metadata = write_metadata(target, self.scratch / f"metadata-{name}")
        if key.coverage:
            self.history = replace(self.history, coverage=f"coverage-{name}")
            (self.scratch / self.history.coverage).mkdir()
        generation = key.interpreter.generation
        image = target.image(generation)
        spec = TargetSpec(_packages_of(target), str(target.vllm_version), generation, image, lost_names(target))
        coverage = f"{SCRATCH}/{self.history.coverage}" if key.coverage else ""
        return self._loaded(
            env,
            self._ask_to_load(
                Server.load_target, env, spec, f"{SCRATCH}/{metadata.name}", coverage, key.coverage == "package"
            ),
        )

    def load_model(
        self, env: Mapping[str, str], architectures: Sequence[str], processor: Path | None = None
    ) -> Imported:
        self.history = replace(self.history, architectures=self.history.architectures.union(architectures))
        return self._loaded(
            env, self._ask_to_load(Server.load_model, env, architectures, str(processor) if processor else None)
        )

    def use_huge_pages(self) -> None:
        if not self._has_huge_pages:
            self._has_huge_pages = True
            self.ask(Server.use_huge_pages)

    def suits(self, env: Mapping[str, str]) -> bool:
        """Return whether the imports would have read the same values in this environment. Upstream patches by them."""
        return self.is_alive() and all(env.get(name) == value for name, value in self.history.variables.items())

    def close(self) -> None:
        """End the server and all its forks, except those that `branch` made."""
        if self._process.is_running():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        if self._popen:
            self._popen.wait()
        self.end()

    def held_bytes(self) -> int:
        """Return the server's memory. A page that several processes share counts in equal parts."""
        with contextlib.suppress(psutil.Error):
            return int(self._process.memory_full_info().pss)
        return 0

    def is_alive(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return self.channel.socket.fileno() >= 0 and self._process.status() != psutil.STATUS_ZOMBIE
        return False

    def _loaded(self, env: Mapping[str, str], imported: Imported) -> Imported:
        """Add an import to this server's history."""
        variables = {**{name: env.get(name) for name in imported.variables}, **self.history.variables}
        self.history = replace(self.history, variables=variables, log=(*self.history.log, *imported.log))
        return imported

    def _ask_to_load(
        self, command: Declared[Arguments, Result], *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Result:
        try:
            return self.ask(command, *arguments, **options)
        except (EOFError, ConnectionError, StalledError):
            tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
            remedy = "If memory is not short, install the runtime again: `ascendsim targets remove --all` clears it."
            raise TargetError(f"the target's runtime did not start.\n{tail}", remedy) from None


@contextlib.contextmanager
def compiling_ahead(key: ServerKey, scratch: Path, jobs: int | None = None) -> Iterator[None]:
    """Let the other cores compile while a target is imported for the first time."""
    folder = key.target.vllm.folder
    is_first = not (key.interpreter.bytecode / folder.relative_to(folder.anchor)).exists()
    cores = len(os.sched_getaffinity(0))
    count = min(min(jobs or cores, cores) - 1, _MOST_COMPILERS) if is_first else 0
    with contextlib.ExitStack() as stack:
        for share in range(count):
            helper = stack.enter_context(contextlib.closing(ForkServer.start(key.interpreter, scratch)))
            with contextlib.suppress(OSError):
                helper.channel.send((Server.compile_share.__name__, _packages_of(key.target), share, count))
        yield


def _packages_of(target: Target) -> dict[str, str]:
    return {tree.package: str(tree.folder) for tree in (target.vllm, target.ascend)}


def _new_log(scratch: Path) -> Path:
    (log := scratch / f"server-{uuid.uuid4().hex}.log").touch()
    return log
