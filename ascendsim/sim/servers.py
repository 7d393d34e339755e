"""Fork servers. Each imports a target once; every simulated process is then a fork of one."""

import contextlib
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
from pathlib import Path
from typing import Any, Self

from ascendsim.errors import TargetError
from ascendsim.protocol import Channel, ServerSpec
from ascendsim.targets.target import Target

_PACKAGE = Path(__file__).parent.parent
_POLL_S = 1.0
STALL_S = 120.0  # wall time without using the CPU
TURN_CPU_S = 1200.0  # CPU time in one turn. The guest's own watchdog catches Python loops much sooner

# On every backend, the target tells nobody that it ran.
QUIET_ENV = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_DO_NOT_TRACK": "1",
    "DO_NOT_TRACK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# The target loads no device of its own, and starts no threads in native libraries.
VIRTUAL_DEVICE_ENV = {
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
_FORCED_ENV = QUIET_ENV | VIRTUAL_DEVICE_ENV | {"VLLM_WORKER_MULTIPROC_METHOD": "spawn"}  # as `vllm serve` sets it


class StalledError(Exception):
    """A process does not answer: it waits or loops in native code, where the simulation cannot see."""


class Guest:
    """An OS process at the other end of a channel."""

    def __init__(self, connection: socket.socket, pid: int) -> None:
        connection.settimeout(_POLL_S)
        self.channel, self.pid = Channel(connection), pid

    def ask(self, *message: Any) -> Any:
        """Raises EOFError or ConnectionError if the process has died."""
        self.channel.socket.settimeout(None)
        self.channel.send(message)
        self.channel.socket.settimeout(_POLL_S)
        return self.channel.receive(self._watch())

    def _watch(self) -> Callable[[], None]:
        readings: list[float] = []

        def check() -> None:
            readings.append(self._cpu_s())
            window = round(STALL_S / _POLL_S)
            if len(readings) > window and readings[-1] == readings[-1 - window]:
                raise StalledError(f"a wait of over {STALL_S:.0f} s in native code")
            if readings[-1] - readings[0] > TURN_CPU_S:
                raise StalledError(f"over {TURN_CPU_S:.0f} s of CPU time without a pause")

        return check

    def _cpu_s(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class ForkServer(Guest):
    def __init__(self, target: Target, generation: str, env: dict[str, str], hash_seed: str, scratch: Path) -> None:
        self.key = target, generation, hash_seed
        self.log = scratch / f"server-{time.monotonic_ns()}.log"
        ours, theirs = socket.socketpair()
        metadata = write_metadata(target, Path(tempfile.mkdtemp(dir=scratch)))
        interpreter = {"PYTHONHASHSEED": hash_seed, "PYTHONPYCACHEPREFIX": str(target.bytecode), "PYTHONUTF8": "1"}
        if "LD_LIBRARY_PATH" in os.environ:  # some builds of Python do not start without it
            interpreter["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        # -S and -P keep every package of ours and of the user's off the target's path.
        command = [sys.executable, "-S", "-P", _PACKAGE / "guest" / "boot.py", str(theirs.fileno()), metadata]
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
        self._spec, self._env = ServerSpec(packages, str(target.vllm_version), generation, str(scratch)), env
        self._readings: Mapping[str, str | None] = {}
        self._lock = threading.Lock()  # the cells of a matrix share a server

    def load(self, architectures: list[str]) -> list[str]:
        """Import the target. Returns what it logged."""
        try:
            read, lines = self.ask("load", self._spec, self._env, architectures)
        except (EOFError, ConnectionError, StalledError):
            tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
            remedy = "If memory is not short, the runtime may be damaged: `ascendsim targets remove --all` clears it."
            raise TargetError(f"the target's runtime did not start.\n{tail}", remedy) from None
        self._readings = {name: self._env.get(name) for name in read}
        return list(lines)

    def suits(self, env: Mapping[str, str]) -> bool:
        """Upstream picks patches at import, so a server serves only environments that it would have read alike."""
        return self._popen.poll() is None and all(env.get(name) == value for name, value in self._readings.items())

    def ask(self, *message: Any) -> Any:
        with self._lock:
            return super().ask(*message)

    def fork(self) -> Guest:
        ours, theirs = socket.socketpair()
        with theirs, self._lock:
            super().ask("expect_fork")
            socket.send_fds(self.channel.socket, [b"f"], [theirs.fileno()])
            return Guest(ours, self.channel.receive())

    def end(self, fork: Guest) -> None:
        """The server does it, since only a parent can know that an id has not been reused."""
        with contextlib.suppress(EOFError, OSError):
            self.ask("end", fork.pid)

    def close(self) -> None:
        if self._popen.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self._popen.wait()
        with self._lock:
            self.channel.socket.close()


class ServerPool:
    """Owns the servers and the scratch folder of one or more runs. Leaving it ends them all."""

    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="ascendsim-")).resolve()
        self._servers: list[ForkServer] = []
        self._starting, self.ended = threading.Lock(), False
        for name in ("home", "tmp"):
            (self.scratch / name).mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.end()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def end(self) -> None:
        self.ended = True
        while self._servers:
            self._servers.pop().close()

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        """An instance's whole environment. Nothing comes from ours, so that a run depends on its scenario alone."""
        private = {"HOME": str(self.scratch / "home"), "TMPDIR": str(self.scratch / "tmp")}
        private["NUMBA_CACHE_DIR"] = str(self.scratch / "numba")  # by default it is beside the target's source
        return {"PATH": os.defpath, "LANG": "C.UTF-8", "USER": "ascendsim", **own, **private, **_FORCED_ENV}

    def server(
        self, target: Target, generation: str, env: dict[str, str], hash_seed: str, load: Callable[[ForkServer], None]
    ) -> ForkServer:
        """One that suits. If it has to be started, `load` is called with it."""
        with self._starting:
            for server in self._servers:
                if server.key == (target, generation, hash_seed) and server.suits(env):
                    return server
            if self.ended:
                raise EOFError
            self._servers.append(server := ForkServer(target, generation, env, hash_seed, self.scratch))
            load(server)
            return server


def write_metadata(target: Target, folder: Path) -> Path:
    """vLLM finds its plugins through installed metadata, which a checkout does not have."""
    for tree, version in ((target.vllm, target.vllm_version), (target.ascend, target.ascend.version() or "0")):
        info = folder / f"{tree.package}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {tree.package}\nVersion: {version}\n")
        sections = [
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in points.items())
            for group, points in tree.entry_points().items()
        ]
        (info / "entry_points.txt").write_text("".join(sections))
    return folder
