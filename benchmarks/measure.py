"""The benchmarks share these ways to run a command and to measure it. See docs/performance.md."""

import argparse
import contextlib
import ctypes
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ascendsim.files.saving import write_atomically
from ascendsim.launch.environment import write_metadata
from ascendsim.sim.processes.servers import environment
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.targets.target import Target

ROOT = Path(__file__).resolve().parent.parent
_PR_SET_CHILD_SUBREAPER = 36

Command = Sequence[object]


class Cost(NamedTuple):
    cpu_s: float  # of the command and all its descendants
    peak_bytes: int
    wall_s: float


def parser(description: str | None, *, against: bool = False) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--target", default=DEFAULT_TARGET)
    if against:
        made.add_argument("--against", type=Path, help="a checkout of another ascendsim, to compare with")
    return made


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    """Yield a temporary folder. Meanwhile, commands do not see the user's warm server."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_RUNTIME_DIR"] = folder
        yield Path(folder)


def ascendsim(*arguments: object, checkout: Path = ROOT) -> Command:
    return python("-m", "ascendsim", *arguments, checkout=checkout)


def python(*arguments: object, checkout: Path = ROOT) -> Command:
    """Return a command whose Python imports the ascendsim of this checkout."""
    path = f"PYTHONPATH={checkout.resolve()}:{checkout.resolve() / 'backend'}"
    return ["env", path, sys.executable, "-P", *arguments]


def wall_s(command: Command, allowed: Sequence[int] = (0,), cwd: Path | None = None) -> float:
    began_s = time.monotonic()
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    if result.returncode not in allowed:
        sys.exit(result.stdout + result.stderr)
    return time.monotonic() - began_s


def cost(command: Command, allowed: Sequence[int] = (0,), env: Mapping[str, str] | None = None) -> Cost:
    """Measure a command that leaves no process behind."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # The time of orphans then counts too.
    before_s, began_s, peak = _children_cpu_s(), time.monotonic(), 0
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen(list(map(str, command)), env=env, stdout=output, stderr=output) as run,
    ):
        while run.poll() is None:
            peak = max(peak, _pss_bytes(str(run.pid)))
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.wait(2)
        if run.returncode not in allowed:
            output.seek(0)
            sys.exit(output.read())
    return Cost(_children_cpu_s() - before_s, peak, time.monotonic() - began_s)


def import_cpu_s(target: Target, folder: Path) -> float:
    """Return the CPU time in which a plain interpreter imports the target's engine and worker."""
    command, env = beside_target("plain_import.py", target, folder)
    return cost(command, env=env).cpu_s


def beside_target(script: str, target: Target, folder: Path) -> tuple[Command, dict[str, str]]:
    """Return the command and the environment in which a script of this folder can import the target."""
    metadata = write_metadata(target, Path(tempfile.mkdtemp(dir=folder)))
    path = [metadata, *target.runtime, target.vllm.root, target.ascend.root]
    env = environment({"PYTHONPYCACHEPREFIX": str(target.bytecode / "benchmark")})
    env |= dict.fromkeys(("HOME", "TMPDIR", "NUMBA_CACHE_DIR"), str(folder))
    return [sys.executable, "-S", Path(__file__).with_name(script), target.ascend.folder, *path], env


def remembered(file: Path | None, key: str, compute: Callable[[], Any]) -> Any:
    """Return a result that an earlier run left in the file, or else compute it and keep it there."""

    def kept() -> Any:
        return json.loads(file.read_text()) if file and file.exists() else {}

    if key in kept():
        return kept()[key]
    result = compute()
    if file:  # Another process may have added its own results meanwhile.
        write_atomically(file, json.dumps(kept() | {key: result}))
    return result


def _children_cpu_s() -> float:
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _pss_bytes(pid: str) -> int:
    """Return the memory of a process and its descendants. A page that several of them share counts once."""
    try:
        own = re.search(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
        children = " ".join(file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children")).split()
    except OSError:
        return 0
    return (int(own[1]) << 10 if own else 0) + sum(map(_pss_bytes, children))
