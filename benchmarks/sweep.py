"""This sweep runs a target once for each setting that it declares, with a value other than the default.

It fails if a verdict is neither a pass nor traced in sweep.yaml, or if over a tenth are `unsupported`.
"""

import argparse
import functools
import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import declared
import yaml
from measure import remembered

from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.report.output.junit import summary
from ascendsim.scenario.presets import merged
from ascendsim.scenario.schema import Scenario
from ascendsim.sim.processes.scratch import own_scratch
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.sim.processes.warm.levels import Levels
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

_KNOWN = yaml.safe_load(Path(__file__).with_name("sweep.yaml").read_text())
_NO_SETTINGS = ("--model", "--config")  # These only say where the model and the other flags are.
_WORKLOAD = {"requests": 2, "input_tokens": [130, 200], "output_tokens": 4}


def _matching(table: str, name: str) -> list[Any]:
    return [value for pattern, value in _KNOWN[table].items() if re.fullmatch(pattern, name)]


def scenario_for(name: str, suggested: Any, vllm: str) -> dict[str, Any]:
    value = next(iter(_matching("values", name)), suggested)
    value = vllm if value == "{vllm}" else value
    if value is None:
        sys.exit(f"{name} needs a value in sweep.yaml")
    server: dict[str, Any] = {"args": {name[2:]: value}} if name[0] == "-" else {"env": {name: str(value)}}
    if name[0] == ".":
        keys = functools.reduce(lambda inner, key: {key: inner}, name[1:].split(".")[::-1], value)
        server = {"args": {"additional-config": keys}}
    scenario = {"instances": {"server": {}}, "workload": _WORKLOAD}
    for needed in _matching("needs", name):
        own = {key: value for key, value in needed.items() if key in ("args", "env")}
        scenario = merged(scenario, {key: needed[key] for key in needed.keys() - own} | {"instances": {"server": own}})
    return merged(scenario, {"instances": {"server": server}})


def judge(scenario: dict[str, Any], release: str, levels: Levels) -> str:
    with ServerPool(lender=levels.lend) as servers:
        report = replay(Scenario.model_validate(scenario), Options(release, timeout_s=300), servers)
    if report.verdict == "pass" and not report.metrics["completed"]:
        return "unsupported: no request was served"
    return f"crashed: {summary(report)}" if report.has_crashed else summary(report)


def sweep(release: str, only: str, resume: Path | None, levels: Levels) -> bool:
    verdicts: Counter[str] = Counter()
    untraced = 0
    target = resolve(release, None, Cache())
    for name, value in declared.settings(target).items():
        if name in _NO_SETTINGS or not re.search(only, name):
            continue
        scenario = scenario_for(name, value, str(target.vllm_version))
        key = f"{release} {name} {json.dumps(scenario, sort_keys=True)}"
        outcome = remembered(resume, key, functools.partial(judge, scenario, release, levels))
        verdicts[verdict := outcome.partition(":")[0]] += 1
        if verdict != "pass" and not any(re.search(each["says"], outcome) for each in _matching("traced", name)):
            untraced += 1
            print(f"{release} {name}: {outcome[:400]}", flush=True)
    print(f"{release}: {verdicts.total()} settings, {dict(verdicts)}, {untraced} not traced", flush=True)
    return not untraced and verdicts["unsupported"] <= verdicts.total() / 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", default=["0.35.0rc1", "0.23.0"])
    parser.add_argument("--only", default="", help="a regular expression for the names of the settings")
    parser.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = parser.parse_args()
    with own_scratch() as folder, Levels(folder) as levels:
        results = [sweep(release, options.only, options.resume, levels) for release in options.releases]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
