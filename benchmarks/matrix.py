"""The CPU time of 60 cells, as a multiple of one run's, and the memory of 64 workers. See docs/performance.md."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cost import adopt_orphans, cpu_s

import ascendsim
from ascendsim.targets.catalog import DEFAULT_TARGET

_COMMAND = [sys.executable, "-m", "ascendsim"]
# Those of vllm-ascend's own that run, so that no cell is free.
_CONNECTORS = ("AscendStore*", "MooncakeConnectorV*", "MooncakeHy*", "MooncakeLay*", "MooncakePush*", "Multi*", "ECEx*",
               "Offloading*", "Preempt*", "Recompute*", "Simple*")  # fmt: skip


def cells(target: str, folder: Path) -> list[str]:
    subprocess.run([*_COMMAND, "matrix", "--target", target, "--save", folder], check=True, capture_output=True)
    files = sorted(file for pattern in _CONNECTORS for file in folder.glob(pattern))
    return [str(ascendsim.load(file).description) for file in files][:60]


def peak_pss_bytes(command: list[str]) -> int:
    """Of the command's descendants. A page that n of them share counts once."""

    def pss(pid: str) -> int:
        try:
            own = re.search(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
            children = " ".join(file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children")).split()
        except OSError:
            return 0
        return (int(own[1]) << 10 if own else 0) + sum(map(pss, children))

    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None:
            peak = max(peak, pss(str(run.pid)))
            time.sleep(2)
    if run.returncode:
        sys.exit(f"{command} exited with {run.returncode}")
    return peak


def time_cells(target: str, runners: list[str], folder: Path) -> None:
    names = cells(target, folder)
    one = cpu_s([*_COMMAND, "run", "pd-mooncake", "--target", target, "--runner", "light"])
    print(f"run pd-mooncake, light runner {one:7.1f} CPU s", flush=True)
    for runner in runners:
        chosen = [word for name in names for word in ("--cell", name)]
        seconds = cpu_s([*_COMMAND, "matrix", "--target", target, "--runner", runner, *chosen], allowed=(0, 1))
        print(f"{len(names)} cells, {runner:5} runner         {seconds:7.1f} CPU s {seconds / one:6.1f} x", flush=True)


def weigh_workers(target: str, folder: Path) -> None:
    instances = {f"i{n}": {"host": f"node{n}", "args": {"tensor-parallel-size": 8}} for n in range(8)}
    (scenario := Path(folder, "large.yaml")).write_text(json.dumps({"model": "qwen3-32b", "instances": instances}))
    peak = peak_pss_bytes([*_COMMAND, "run", str(scenario), "--target", target, "--runner", "light"])
    print(f"64 light workers of qwen3-32b {peak / 1e9:7.1f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default=DEFAULT_TARGET)
    parser.add_argument("--only", choices=["light", "real", "memory"])
    options = parser.parse_args()
    target, parts = options.target, [options.only] if options.only else ["light", "real", "memory"]
    adopt_orphans()
    with tempfile.TemporaryDirectory() as folder:
        if runners := [part for part in parts if part != "memory"]:
            time_cells(target, runners, Path(folder))
        if "memory" in parts:
            weigh_workers(target, Path(folder))


if __name__ == "__main__":
    main()
