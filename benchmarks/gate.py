"""This benchmark runs `ascendsim gate` on upstream's history. See docs/ci.md.

With pull requests, each fix is the base and its parent the target, so the gate should fail. With --commits, each of so
many commits that change Python code meets its parent, so it should pass.
"""

import argparse
import functools
import json
import statistics
import time
from pathlib import Path
from typing import Any

from measure import ascendsim, cost, remembered, workspace

from ascendsim.targets.commits import lines


def gate(clone: Path, target: str, base: str, folder: Path, *flags: object) -> dict[str, Any]:
    began_s, file = time.monotonic(), folder / "gate.json"
    spent = cost(ascendsim("gate", f"{clone}@{target}", "--base", f"{clone}@{base}", "--json", file, *flags), (0, 1, 3))
    report = json.loads(file.read_text())
    worse = [f"{each['cell']}: {each['what']}" for each in report["regressions"] if "it passed" not in each["what"]]
    facts = {
        "verdict": report["verdict"],
        "cells": len(report["cells"]),
        "worse": worse[:3],
        "lost": report["lost"][:3],
        "unreached": [f"{each['file']}:{each['lines']}: {each['reason']}" for each in report["conditions"]],
        "changed": report["changed_lines"],
        "reached": report["changed_lines"] - sum(map(len, report["unreached"].values())),
    }
    return facts | {"cpu_s": round(spent.cpu_s), "wall_s": round(time.monotonic() - began_s)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone of vllm-project/vllm-ascend")
    parser.add_argument("numbers", nargs="*", help="the pull requests of fixes")
    parser.add_argument("--commits", type=int, default=0)
    parser.add_argument("--until", default="HEAD", help="the last of those commits")
    parser.add_argument("--time", default="180")
    parser.add_argument("--jobs", default="2")
    parser.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = parser.parse_intermixed_args()
    clone, flags, results = options.clone.resolve(), ("--time", options.time, "--jobs", options.jobs), []
    last = f"-{options.commits}", options.until
    with workspace() as folder:
        for number in options.numbers:
            [fix] = lines(clone, "log", "-1", "--format=%H", "--extended-regexp", rf"--grep=^\[.*\(#{number}\)$")
            job = functools.partial(gate, clone, f"{fix}^", fix, folder, *flags, "--exit-first")
            print(f"#{number}", remembered(options.resume, f"#{number}", job), flush=True)
        for commit in lines(clone, "rev-list", "--first-parent", "--reverse", *last, "--", "vllm_ascend/*.py"):
            job = functools.partial(gate, clone, commit, f"{commit}^", folder, *flags)
            results.append(remembered(options.resume, commit, job))
            print(commit[:10], results[-1], flush=True)
        if shares := [each["reached"] / each["changed"] for each in results if each["changed"]]:
            print(f"The gate reaches {statistics.median(shares):.0%} of the median commit's changed statements")
        if results:
            cold_s = cost(ascendsim("run", "pd-mooncake")).cpu_s
            print(
                f"The median commit costs {statistics.median(each['cpu_s'] for each in results) / cold_s:.1f} cold runs"
            )


if __name__ == "__main__":
    main()
