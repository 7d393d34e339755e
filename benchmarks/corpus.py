"""This benchmark says how much of a target a corpus reaches, and adds upstream's tests. See docs/search.md."""

import json
import math
import time
from collections import Counter
from pathlib import Path

from measure import parser

from ascendsim.gate.tests import run_tests
from ascendsim.replay.options import Options
from ascendsim.search import records
from ascendsim.search.branches import Source
from ascendsim.search.corpus import Corpus, shipped_for
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.sim.processes.warm.own import own_levels
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

_FOLDERS = ("core", "worker", "distributed", "attention", "spec_decode")


def add_tests(corpus: Corpus, file: Path, cases: list[str], folder: Path, target: str, source: Source) -> None:
    with own_levels() as lender, ServerPool(lender=lender) as servers:
        for case in (each for each in cases if each not in corpus.entries):
            began_s = time.monotonic()
            with records.recording(Options(target, jobs=1, timeout_s=90), servers.scratch) as (options, reach):
                results = list(run_tests([case], folder, options, None, servers, math.inf))
            if all(each.outcome in ("passed", "undecided") for each in results):
                corpus.add(case, time.monotonic() - began_s, source.keys_reached(reach), serves=True)
                corpus.save(file)
            servers.trim(2)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("corpus", type=Path, nargs="?", help="its file. By default, the bundled one")
    arguments.add_argument(
        "--tests", type=Path, nargs=2, help="upstream's source, and the results of upstream_tests.py"
    )
    arguments.add_argument("--most-seconds", type=float, default=30, help="only tests that took no longer")
    options = arguments.parse_args()
    target = resolve(options.target, None, Cache())
    options.corpus = options.corpus or shipped_for(target)
    corpus, source = Corpus.load(options.corpus), Source(target.ascend.root)
    if options.tests:
        folder, survey = options.tests
        results = sorted(json.loads(survey.read_text()).values(), key=lambda each: each["seconds"])
        ended = (each for each in results if each["outcome"] in ("passed", "undecided") and each.get("instances"))
        cases = [each["case"] for each in ended if each["seconds"] <= options.most_seconds]
        add_tests(corpus, options.corpus, cases, folder, options.target, source)
    everything = 0
    for entry in corpus.entries.values():
        everything |= entry.reached
    total, reached = Counter[str](), Counter[str]()
    for file in (each for each in source.texts if each.split("/")[1] in _FOLDERS):
        for branch in source.branches(file):
            for name in (file.split("/")[1], "all five"):
                total[name] += len(branch.statements)
                reached[name] += len(branch.statements) * bool(corpus.mask([branch.key]) & everything)
    tests = sum(each.is_test for each in corpus.entries.values())
    print(f"{len(corpus.entries) - tests} cells from {corpus.runs} runs, and {tests} tests")
    for name in (*_FOLDERS, "all five"):
        print(f"{name:12} {reached[name]:6} of {total[name]:6} statements  {reached[name] / max(1, total[name]):.0%}")


if __name__ == "__main__":
    main()
