"""A fork server imports a target once. Every simulated process is then a fork of such a server."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Self

from ascendsim.errors import TargetError
from ascendsim.launch.environment import QUIET_ENV, VIRTUAL_DEVICE_ENV, write_metadata
from ascendsim.protocol import ServerSpec
from ascendsim.sim.guests import Guest, StalledError
from ascendsim.targets.target import Target

_PACKAGE = Path(__file__).parent.parent
_LONGEST_TMPDIR = 30  # the target's ipc paths lie in it, and may have only 107 characters

_FORCED_ENV = QUIET_ENV | VIRTUAL_DEVICE_ENV | {"VLLM_WORKER_MULTIPROC_METHOD": "spawn"}  # as `vllm serve` sets it


class ServerKey(NamedTuple):
    target: Target
    generation: str
    hash_seed: str
    coverage: bool = False


class ForkServer(Guest):
    def __init__(self, key: ServerKey, env: dict[str, str], scratch: Path) -> None:
        self.key, (target, generation, hash_seed, coverage) = key, key
        self.coverage = Path(tempfile.mkdtemp(dir=scratch)) if coverage else None
        self.log = scratch / f"server-{time.monotonic_ns()}.log"
        ours, theirs = socket.socketpair()
        metadata = write_metadata(target, Path(tempfile.mkdtemp(dir=scratch)))
        interpreter = {"PYTHONHASHSEED": hash_seed, "PYTHONPYCACHEPREFIX": str(target.bytecode), "PYTHONUTF8": "1"}
        if "LD_LIBRARY_PATH" in os.environ:  # some builds of Python do not start without it
            interpreter["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        # -S and -P keep every package of ours and of the user's off the target's path.
        command = [sys.executable, "-S", "-P", _PACKAGE / "guest/forkserver/boot.py", str(theirs.fileno()), metadata]
        with theirs, self.log.open("wb") as log:
            self._popen = subprocess.Popen(
                [*map(str, command), *map(str, target.runtime)],
                env=interpreter,
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is ours to handle, and one signal reaches all its forks
            )
        super().__init__(ours, self._popen.pid)
        packages = {tree.package: str(tree.folder) for tree in (target.vllm, target.ascend)}
        self._spec, self._env = (
            ServerSpec(packages, str(target.vllm_version), generation, str(scratch), str(self.coverage or "")),
            env,
        )
        self._readings: Mapping[str, str | None] = {}

    def load(self, architectures: list[str]) -> list[str]:
        """Import the target, and return the lines that it logged."""
        try:
            read, lines = self.ask("load", self._spec, self._env, architectures)
        except (EOFError, ConnectionError, StalledError):
            tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
            remedy = "If memory is not short, the runtime may be damaged: `ascendsim targets remove --all` clears it."
            raise TargetError(f"the target's runtime did not start.\n{tail}", remedy) from None
        self._readings = {name: self._env.get(name) for name in read}
        return list(lines)

    def suits(self, env: Mapping[str, str]) -> bool:
        """Return whether the import would have read the same values in this environment.

        Upstream picks patches by them.
        """
        return self._popen.poll() is None and all(env.get(name) == value for name, value in self._readings.items())

    def close(self) -> None:
        if self._popen.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self._popen.wait()
        self.end()


class ServerPool:
    """A pool owns the fork servers and the scratch folder of one or more runs. Leaving it ends all its servers."""

    def __init__(self, progress: Callable[[str], None] = lambda text: None) -> None:
        self._progress = progress
        parent = os.path.realpath(tempfile.gettempdir())
        self.scratch = Path(tempfile.mkdtemp("", "ascendsim-", parent if len(parent) <= _LONGEST_TMPDIR else "/tmp"))
        self.scratch = self.scratch.resolve()
        self._servers: list[ForkServer] = []
        self._starting, self.ended = threading.Lock(), False
        self._parent = ThreadPoolExecutor(1)  # a server dies with the thread that started it, which has to last
        for name in ("home", "tmp"):
            (self.scratch / name).mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.end()
        self._parent.shutdown()
        self.end()  # one that was being started
        shutil.rmtree(self.scratch, ignore_errors=True)

    def end(self) -> None:
        self.ended = True
        while self._servers:
            self._servers.pop().close()

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        """Return an instance's whole environment.

        Nothing comes from ours, so that a run depends only on its scenario.
        """
        private = {"HOME": str(self.scratch / "home"), "TMPDIR": str(self.scratch / "tmp")}
        private["NUMBA_CACHE_DIR"] = str(self.scratch / "numba")  # by default it is beside the target's source
        return {"PATH": os.defpath, "LANG": "C.UTF-8", "USER": "ascendsim", **own, **private, **_FORCED_ENV}

    def coverage(self, target: Target) -> list[Path]:
        """Return a file for each module that a server has watched.

        `guest/instrument/coverage.py` describes the format.
        """
        folders = (server.coverage for server in self._servers if server.key.target == target)
        return [file for folder in folders if folder for file in folder.glob("*.py")]

    def server(self, key: ServerKey, env: dict[str, str], load: Callable[[ForkServer], None]) -> ForkServer:
        """Return a server that suits the key and the environment. If a new one is started, call `load` with it."""
        with self._starting:
            for server in self._servers:
                if server.key == key and server.suits(env):
                    return server
            if self.ended:
                raise EOFError
            self._progress(f"Importing vllm-ascend {key.target.name}")
            load(server := self._parent.submit(self._start, key, env).result())
            return server

    def _start(self, key: ServerKey, env: dict[str, str]) -> ForkServer:
        self._servers.append(server := ForkServer(key, env, self.scratch))
        return server
