"""This benchmark compares our count of KV tokens with the counts in public logs. See docs/memory.md."""

import argparse
import functools
import re
from pathlib import Path
from typing import Any

from measure import remembered
from ruamel.yaml import YAML

from ascendsim.events import CapacityComputed, Event
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.report.output.junit import summary
from ascendsim.scenario.schema import Scenario
from ascendsim.sim.processes.servers import ServerPool


class _CacheSizedError(Exception):
    """This ends a run as soon as the engine has sized its KV cache."""


def _stop_when_sized(event: Event) -> None:
    if isinstance(event, CapacityComputed):
        raise _CacheSizedError(int(event.concurrency * event.max_model_len))


def compare(log: dict[str, Any], runner: str, servers: ServerPool) -> str:
    instances = {"server": {"args": log["args"], "env": log.get("env", {})}}
    scenario = Scenario.model_validate(log["scenario"] | {"scale": "cut", "instances": instances})
    try:
        return summary(replay(scenario, Options(runner=runner, observers=(_stop_when_sized,)), servers))
    except _CacheSizedError as sized:
        ours, theirs = sized.args[0], log["kv_tokens"]
        return f"{ours:,} against {theirs:,}, {ours / theirs - 1:+.1%}"


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", default="", help="a pattern for the lines that name the logs")
    arguments.add_argument("--runner", default="real", choices=("real", "light"))
    arguments.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = arguments.parse_args()
    logs = YAML(typ="safe").load(Path(__file__).with_suffix(".yaml"))
    with ServerPool() as servers:
        for log in sorted(logs, key=lambda log: log["scenario"]["target"]):
            name = "{model} on {target}".format(**log["scenario"]) + f", {log['kv_tokens']} tokens"
            name += " (held out)" if log.get("held_out") else ""
            if re.search(options.only, name):
                job = functools.partial(compare, log, options.runner, servers)
                print(f"{name}: {remembered(options.resume, f'{options.runner} {name}', job)}", flush=True)


if __name__ == "__main__":
    main()
