"""This script runs some cells of the gate, and saves the CPU time and the reached lines of each."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from urllib.parse import unquote

import psutil

from ascendsim.protocol.messages import Watch
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.scenario.loading import load
from ascendsim.sim.processes.servers import ServerPool

_RAN = 2  # A record of coverage has this for a line that has run.


def cpu_s() -> float:
    """Return the CPU time of this process and of all below it, with those that have ended."""
    processes = psutil.Process(), *psutil.Process().children(recursive=True)
    return sum(sum(each.cpu_times()[:4]) for each in processes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("cells", type=Path, help="a folder with their scenarios")
    parser.add_argument("result", type=Path)
    options, results = parser.parse_args(), {}
    with ServerPool(lender=None) as servers:
        for file in sorted(options.cells.iterdir()):
            folder, before_s = Path(tempfile.mkdtemp(dir=servers.scratch)), cpu_s()
            watch = Watch(coverage="package", reached=str(folder), sites=True, only_syncs=True)
            report = replay(load(file), Options(options.target, watch=watch, jobs=1), servers)
            spent_s = cpu_s() - before_s
            records = {unquote(each.name): each.read_bytes() for each in folder.glob("*.py")}
            lines = [
                f"{name}:{line}" for name, marks in records.items() for line, mark in enumerate(marks) if mark == _RAN
            ]
            results[file.name] = {"cpu_s": spent_s, "verdict": report.verdict, "lines": sorted(lines)}
            shutil.rmtree(folder)
    options.result.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
