"""A binding holds all that differs between `cpu` and `npu`: which Python runs the target, and on which device."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ascendsim.errors import TargetError
from ascendsim.interfaces import DeviceProfile


@dataclass(frozen=True)
class Binding:
    """A binding says which Python runs the target, with which environment, and on which devices."""

    python: str
    env: Mapping[str, str]
    devices: Sequence[str]  # that may be given out
    profile: DeviceProfile
    master: str | None  # the path of mooncake_master

    def job(self, name: str, *arguments: object, timeout_s: float | None = None) -> Any:
        return run_job(self.python, self.env, name, *arguments, timeout_s=timeout_s)


def run_job(python: str, env: Mapping[str, str], name: str, *arguments: object, timeout_s: float | None = None) -> Any:
    """Run a module of `jobs`."""
    command = [python, "-P", "-m", f"ascendsim_backend.jobs.{name}", *map(str, arguments)]
    try:
        done = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=timeout_s
        )
    except subprocess.TimeoutExpired:
        raise TargetError(f"the job '{name}' gave no answer in {timeout_s:g} s", "Run `ascendsim doctor`.") from None
    results = [line for line in done.stdout.splitlines() if line.startswith('{"result":')]
    if not results:
        reason = done.stderr.strip().rpartition("\n")[2] or f"it exited with {done.returncode}"
        raise TargetError(f"the job '{name}' failed: {reason}", "Run `ascendsim doctor`.")
    return json.loads(results[-1])["result"]
