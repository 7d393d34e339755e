"""The CPU time of a run, as a multiple of the CPU time of importing its target. See docs/performance.md."""

import argparse
import ctypes
import os
import resource
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import ascendsim
from ascendsim.launch.environment import write_metadata
from ascendsim.sim.servers import ServerPool
from ascendsim.targets.cache import Cache
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.targets.target import Target, resolve

_PR_SET_CHILD_SUBREAPER = 36
# A plain interpreter with its usual garbage collector. The worker cannot be imported without a torch_npu.
_IMPORT = """
import importlib, importlib.util, os, site, sys
ours, folder, *path = sys.argv[1:]
for entry in path:
    site.addsitedir(entry)
spec = importlib.util.spec_from_file_location("ascendsim", ours)
sys.modules["ascendsim"] = importlib.util.module_from_spec(spec)
from ascendsim.guest import adapters, containment
from ascendsim.guest.npu import collectives, libraries
containment.install()
libraries.install("A2", libraries.Kernels({}, {}, {}))
collectives.install()
sys.modules["vllm_ascend._build_info"] = info = type(sys)("_build_info")
vars(info).update(adapters._build_info(folder, "A2"))
import vllm_ascend
vllm_ascend._build_info = info
importlib.import_module("vllm.engine.arg_utils").current_platform.pre_register_and_update()
importlib.import_module("vllm.plugins").load_general_plugins()
importlib.import_module("vllm.v1.engine.core")
importlib.import_module(adapters.worker_module())
os._exit(0)
"""


def adopt_orphans() -> None:
    """So that their CPU time is counted too."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def cpu_s(command: list[str], env: dict[str, str] | None = None, allowed: tuple[int, ...] = (0,)) -> float:
    def run() -> None:
        result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        if result.returncode not in allowed:
            sys.exit(result.stdout + result.stderr)

    return children_cpu_s(run)


def children_cpu_s(job: Callable[[], object]) -> float:
    """Of all the processes that it starts, and their descendants."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    job()
    try:
        while True:
            os.wait()
    except ChildProcessError:
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def import_cpu_s(target: Target) -> float:
    with ServerPool() as pool:
        path = [write_metadata(target, pool.scratch), *target.runtime, target.vllm.root, target.ascend.root]
        env = pool.environment({"PYTHONPYCACHEPREFIX": str(target.bytecode / "benchmark")})
        arguments = [Path(ascendsim.__file__), target.ascend.folder, *path]
        return cpu_s([sys.executable, "-S", "-P", "-c", _IMPORT, *map(str, arguments)], env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default=DEFAULT_TARGET)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    adopt_orphans()
    target = resolve(options.target, None, Cache())
    run = [sys.executable, "-m", "ascendsim", "run", "pd-mooncake", "--target", options.target, "--runner"]
    jobs = {
        "import the engine and the worker": lambda: import_cpu_s(target),
        "run pd-mooncake, real runner": lambda: cpu_s([*run, "real"]),
        "run pd-mooncake, light runner": lambda: cpu_s([*run, "light"]),
    }
    rounds = [[job() for job in jobs.values()] for _ in range(1 + options.rounds)][1:]  # the first fills the caches
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, seconds in zip(jobs, medians, strict=True):
        print(f"{name:36}{seconds:7.1f} CPU s{seconds / medians[0]:7.2f} x")


if __name__ == "__main__":
    main()
