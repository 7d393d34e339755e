"""This benchmark simulates the runs of published.yaml, and prints each error as a row of docs/timing.md."""

import argparse
import functools
import json
from fnmatch import fnmatch
from pathlib import Path

from measure import remembered
from ruamel.yaml import YAML

from ascendsim import Scenario
from ascendsim.replay import Options, replay
from ascendsim.report.junit import summary
from ascendsim.sim.servers import ServerPool

_LABELS = {"mean_tpot_ms": "TPOT", "mean_ttft_ms": "TTFT", "output_throughput": "tokens/s"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--target", default="0.23.0")
    parser.add_argument("--device", help="a calibrated profile, instead of each run's own")
    parser.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = parser.parse_args()
    runs = YAML(typ="safe").load(Path(__file__).with_name("published.yaml"))
    with ServerPool() as servers:

        @functools.cache
        def simulate(text: str) -> tuple[dict[str, float], str | None]:
            report = replay(Scenario.model_validate_json(text), Options(options.target), servers)
            return report.metrics, None if report.verdict == "pass" else summary(report)

        for name, run in runs.items():
            if not any(fnmatch(name, pattern) for pattern in options.patterns):
                continue
            workload = {key: run.get(key) for key in ("requests", "rate", "concurrency")}
            scenario = {
                "model": run["model"],
                "device": options.device or run.get("device"),
                "runner": "light",
                "instances": {"server": {"args": run["args"]}},
                "workload": workload | {"input_tokens": run["input"], "output_tokens": run["output"], "verify": 0},
            }
            text = json.dumps(scenario)
            metrics, problem = remembered(options.resume, f"{options.target} {text}", functools.partial(simulate, text))
            errors = [
                f"{_LABELS[key]} {measured:g}, {metrics[key] / measured - 1:+.0%}"
                for key, measured in run["measured"].items()
            ]
            result = problem or "; ".join(errors)
            print(
                f"| `{name}` | {run['model']}, TP{run['args'].get('tensor-parallel-size', 1)} | {result} |", flush=True
            )


if __name__ == "__main__":
    main()
