"""This survey runs each cell of the gate's suite on one target, and lists the cells by what they found.

The gate itself reports only what got worse. docs/findings.md has the results.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from measure import parser

from ascendsim.findings import without_numbers
from ascendsim.gate.scenarios import cell_of
from ascendsim.gate.suite import suite
from ascendsim.gate.values import connector_values, kinds_of
from ascendsim.matrix.registry import Registered
from ascendsim.matrix.running import run_cell
from ascendsim.parallel.factory import make_executor
from ascendsim.replay.options import Options
from ascendsim.report.matrix import CellReport
from ascendsim.sim.backend import registered_connectors
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve


def causes_in(report: CellReport) -> Iterator[str]:
    errors = [each for each in report.findings if each.severity == "error" and not each.follows_from]
    for each in errors[:1]:
        yield f"{report.verdict}: {each.code} at {each.where}: {without_numbers(each.message)[:200]}"
    for gap in report.unsupported[:1]:
        yield f"unsupported at {gap.where}: {without_numbers(gap.what)[:200]}"


def main() -> None:
    made = parser(__doc__)
    made.add_argument("--resume", type=Path, required=True, help="a file that keeps a line for each cell")
    made.add_argument("--again", help="runs the cells again whose cause has this text")
    made.add_argument("--jobs", type=int)
    options = made.parse_args()
    options.resume.touch()
    rows: dict[str, Any] = {row["name"]: row for row in map(json.loads, options.resume.read_text().splitlines())}
    target = resolve(options.target, None, Cache())
    with ServerPool() as servers, options.resume.open("a") as kept:
        registered = [Registered(*entry) for entry in registered_connectors(target, servers, "A3", "package")]
        kinds = kinds_of(dict(connector_values(target, registered)))
        cells = [
            cell_of(kinds, choice)
            for name, choice in suite(kinds).items()
            if name not in rows or (options.again and any(options.again in each for each in rows[name]["causes"]))
        ]
        print(f"{len(cells)} cells to run", flush=True)
        with make_executor([cell.scenario for cell in cells], options.jobs, None, servers, print) as executor:
            for report in executor.map(partial(run_cell, Options(options.target)), cells):
                rows[report.name] = {"name": report.name, "verdict": report.verdict, "causes": [*causes_in(report)]}
                print(json.dumps(rows[report.name]), file=kept, flush=True)
    by_cause = defaultdict(list)
    for name, row in rows.items():
        for cause in row["causes"]:
            by_cause[cause].append(name)
    for cause, names in sorted(by_cause.items()):
        print(f"{cause}\n    {len(names)} cells, such as: {min(names, key=len)}")
    print(dict(Counter(row["verdict"] for row in rows.values())))


if __name__ == "__main__":
    main()
