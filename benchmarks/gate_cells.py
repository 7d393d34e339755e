"""This script runs some seeded cells of the gate's suite, and prints the CPU time and the reached lines of each."""

import argparse
import json
import random
from pathlib import Path

import psutil

from ascendsim.gate import outcomes, suite
from ascendsim.gate.change import Change
from ascendsim.gate.running import _kinds
from ascendsim.gate.scenarios import cell_of
from ascendsim.parallel.executor import JobContext
from ascendsim.replay.options import Options
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

_RAN = 2  # A record of coverage has this for a line that has run.


def cpu_s() -> float:
    """Return the CPU time of this process and of all below it, with those that have ended."""
    processes = psutil.Process(), *psutil.Process().children(recursive=True)
    return sum(sum(each.cpu_times()[:4]) for each in processes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("count", type=int)
    parser.add_argument("result", type=Path)
    options, results = parser.parse_args(), {}
    with ServerPool(lender=None) as servers:
        kinds = _kinds([resolve(options.target, None, Cache())], Change({}, ()), servers)
        cells = suite.suite(kinds)
        for name in random.Random(0).sample(sorted(cells), options.count):
            before_s = cpu_s()
            report, outcome = outcomes.run(cell_of(kinds, cells[name]), Options(options.target), JobContext(servers))
            spent_s = cpu_s() - before_s
            records = outcome.reach(outcome.packed).items()
            lines = [f"{file}:{line}" for file, marks in records for line, mark in enumerate(marks) if mark == _RAN]
            results[name] = {"cpu_s": spent_s, "verdict": report.verdict, "lines": sorted(lines)}
    options.result.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
