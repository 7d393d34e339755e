"""This module checks many deployments, the quickest first, and counts their outcomes."""

import argparse
import functools
import time
from collections import Counter
from collections.abc import Callable, Mapping

from measure import remembered

from ascendsim.errors import AscendsimError
from ascendsim.preflight import judging
from ascendsim.preflight.planning.building import Plan
from ascendsim.replay.options import Options
from ascendsim.report.output.junit import summary
from ascendsim.scenario.scale import cut_down, running_workers
from ascendsim.sim.processes.servers import ServerPool


def survey(attempts: Mapping[str, Callable[[], Plan]], options: argparse.Namespace) -> Counter[str]:
    plans, outcomes = dict[str, Plan](), Counter[str]()
    for name, attempt in attempts.items():
        try:
            plans[name] = attempt()
        except AscendsimError as error:
            outcomes["no preset" if "no preset" in error.problem else "not read"] += 1
            print(f"{name}: {error.problem}", flush=True)
    sizes = {name: running_workers(cut_down(plan.scenario)[0]) for name, plan in plans.items()}
    with ServerPool() as servers:
        for name in sorted(sizes, key=lambda name: sizes[name] * (4 if "-v4" in plans[name].scenario.model else 1)):
            job = functools.partial(_judge, plans[name], Options(options.target), servers)
            is_run, began_s = sizes[name] <= options.most_workers, time.monotonic()
            outcome = remembered(options.resume, f"{options.target} {name}", job) if is_run else "not run"
            servers.trim(4)
            outcomes[outcome.partition(":")[0]] += 1
            print(f"{name}, {sizes[name]} workers, {time.monotonic() - began_s:.0f} s: {outcome}", flush=True)
    return outcomes


def _judge(plan: Plan, options: Options, servers: ServerPool) -> str:
    try:
        report = judging.judge(plan, options, servers)[0]
    except AscendsimError as error:
        return f"not run: {error.problem}"
    served = report.verdict != "pass" or report.metrics.get("completed")
    for finding in [each for each in report.findings if each.severity == "error"][:3]:
        print(" ", finding.instance, finding.message.replace("\n", " "), finding.where)
    print(*(f"  {each}\n" for each in report.notes if "stand-in played" in each), end="")
    return summary(report) if served else "only arguments: no request could be sent"
