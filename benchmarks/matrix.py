"""This benchmark gives the CPU time of 60 cells against that of one run, and the memory of 64 workers."""

import json
from pathlib import Path

from measure import ascendsim, cost, parser, remembered, wall_s, workspace

from ascendsim import load

# These connectors all run, so no cell is free.
_CONNECTORS = ("AscendStore*", "MooncakeConnectorV*", "MooncakeHy*", "MooncakeLay*", "MooncakePush*", "Multi*", "ECEx*",
               "Offloading*", "Preempt*", "Recompute*", "Simple*")  # fmt: skip


def time_cells(target: str, runner: str, folder: Path) -> str:
    wall_s(ascendsim("matrix", "--target", target, "--save", saved := folder / runner))
    files = sorted(file for pattern in _CONNECTORS for file in saved.glob(pattern))[:60]
    chosen = [word for file in files for word in ("--cell", load(file).description)]
    one = cost(ascendsim("run", "pd-mooncake", "--target", target, "--runner", "light")).cpu_s
    seconds = cost(ascendsim("matrix", "--target", target, "--runner", runner, *chosen), allowed=(0, 1)).cpu_s
    return f"{len(files)} cells, {runner} runner: {seconds:.0f} CPU s, {seconds / one:.1f} light runs of pd-mooncake"


def weigh_workers(target: str, folder: Path) -> str:
    instances = {f"i{n}": {"host": f"node{n}", "args": {"tensor-parallel-size": 8}} for n in range(8)}
    (scenario := folder / "large.yaml").write_text(json.dumps({"model": "qwen3-32b", "instances": instances}))
    peak = cost(ascendsim("run", scenario, "--target", target, "--runner", "light")).peak_bytes
    return f"64 light workers of qwen3-32b: {peak / 1e9:.1f} GB"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = arguments.parse_args()
    with workspace() as folder:
        jobs = {
            "light": lambda: time_cells(options.target, "light", folder),
            "real": lambda: time_cells(options.target, "real", folder),
            "memory": lambda: weigh_workers(options.target, folder),
        }
        for name, job in jobs.items():
            print(remembered(options.resume, f"{options.target} {name}", job), flush=True)


if __name__ == "__main__":
    main()
