"""This benchmark simulates the runs of published.yaml, and prints each error as a row of docs/timing.md."""

import argparse
import dataclasses
import itertools
import math
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

from measure import remembered
from ruamel.yaml import YAML

from ascendsim import Scenario
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.report.output.junit import summary
from ascendsim.scenario.devices import find_device
from ascendsim.sim.processes.servers import ServerPool

_LABELS = {"mean_tpot_ms": "TPOT", "mean_ttft_ms": "TTFT", "output_throughput": "tokens/s"}

Run = dict[str, Any]
Result = tuple[dict[str, float], str | None]  # These are the metrics, and the verdict if it is not a pass.


class Host(NamedTuple):
    host_scale: float
    graph_us: float


_HOSTS = [Host(*each) for each in itertools.product((1, 1.5, 2), (100, 200, 400))]


def scenario_of(run: Run, device: str | None) -> Scenario:
    workload = {key: run.get(key) for key in ("requests", "rate", "concurrency")}
    return Scenario.model_validate(
        {
            "model": run["model"],
            "device": device or run.get("device"),
            "runner": "light",
            "instances": {"server": {"args": run["args"]}},
            "workload": workload | {"input_tokens": run["input"], "output_tokens": run["output"], "verify": 0},
        }
    )


def print_errors(runs: dict[str, Run], simulate: Callable[[Run, Host | None], Result]) -> None:
    for name, run in runs.items():
        metrics, problem = simulate(run, None)
        result = problem or "; ".join(
            f"{_LABELS[key]} {measured:g}, {metrics[key] / measured - 1:+.0%}"
            for key, measured in run["measured"].items()
        )
        print(f"| `{name}` | {run['model']}, TP{run['args'].get('tensor-parallel-size', 1)} | {result} |", flush=True)


def fit(runs: dict[str, Run], simulate: Callable[[Run, Host | None], Result]) -> None:
    """Choose the host's costs by TPOT. Each run is judged with the choice that the other sources make."""
    ratios: dict[str, dict[str, dict[Host, float]]] = {}
    for name, run in runs.items():
        if measured := run["measured"].get("mean_tpot_ms"):
            found = {host: simulate(run, host)[0]["mean_tpot_ms"] / measured for host in _HOSTS}
            ratios.setdefault(run["source"], {})[name] = found

    def best(without: str = "") -> Host:
        others = [own.values() for source, own in ratios.items() if source != without]  # Each source counts once.
        return min(_HOSTS, key=lambda host: sum(mean(abs(math.log(run[host])) for run in own) for own in others))

    errors = []
    for source, own in ratios.items():
        host = best(without=source)
        errors += [abs(run[host] - 1) for run in own.values()]
        print(f"{source}, with {host}:", ", ".join(f"{name} {run[host] - 1:+.0%}" for name, run in own.items()))
    print(f"The median error of {len(errors)} runs is {median(errors):.0%}. All sources together choose {best()}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--target", default="0.23.0")
    parser.add_argument("--device", help="a calibrated profile, instead of each run's own")
    parser.add_argument("--fit", action="store_true", help="fit the host's costs, with one source left out at a time")
    parser.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = parser.parse_args()
    runs = YAML(typ="safe").load(Path(__file__).with_name("published.yaml"))
    chosen = {name: run for name, run in runs.items() if any(fnmatch(name, each) for each in options.patterns)}
    with ServerPool() as servers:

        def simulate(run: Run, host: Host | None) -> Result:
            scenario = scenario_of(run, options.device)
            device = dataclasses.replace(find_device(scenario), **(host._asdict() if host else {}))
            if run["args"].get("enforce-eager"):  # Its result can then serve for every price of a graph.
                device = dataclasses.replace(device, graph_us=0)

            def compute() -> Result:
                report = replay(scenario, Options(options.target, device=device), servers)
                return report.metrics, None if report.verdict == "pass" else summary(report)

            figures = {key: float(value) for key, value in vars(device).items() if isinstance(value, int | float)}
            result: Result = remembered(options.resume, f"{options.target} {scenario!r} {figures}", compute)
            return result

        (fit if options.fit else print_errors)(chosen, simulate)


if __name__ == "__main__":
    main()
