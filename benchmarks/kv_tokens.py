"""This benchmark compares our count of KV tokens with the counts in public logs. See docs/check.md."""

from pathlib import Path

from ruamel.yaml import YAML

from ascendsim.replay import Options, replay
from ascendsim.report.junit import summary
from ascendsim.scenario.schema import Scenario
from ascendsim.sim.servers import ServerPool

_ONE_REQUEST = {"scale": "cut", "workload": {"requests": 1, "input_tokens": 16, "output_tokens": 1}}


def main() -> None:
    with ServerPool() as servers:
        for log in YAML(typ="safe").load(Path(__file__).with_suffix(".yaml")):
            instances = {"instances": {"server": {"args": log["args"]}}}
            report = replay(Scenario.model_validate(log["scenario"] | _ONE_REQUEST | instances), Options(), servers)
            ours, theirs = report.capacity.get("server"), log["kv_tokens"]
            result = (
                f"{ours.kv_tokens:,} against {theirs:,}, {ours.kv_tokens / theirs - 1:+.1%}"
                if ours
                else summary(report)
            )
            print(f"{log['scenario']['model']} on {report.target}: {result}", flush=True)


if __name__ == "__main__":
    main()
