"""This benchmark says how much of a target a corpus reaches, and adds upstream's tests. See docs/search.md."""

import math
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from measure import parser, workspace
from upstream_tests import Survey, Tests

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


def cases_in(root: Path, target: str) -> list[str]:
    """Return one case of each pull-request test file that starts an engine. Those with few devices come first."""
    files = sorted(root.glob("tests/e2e/pull_request/**/test_*.py"), key=lambda file: "one_card" not in file.parts)
    functions = list(filter(None, map(Tests(root).first_with_an_engine, files)))
    with workspace() as folder:
        options = SimpleNamespace(source=root, target=target, timeout=300, resume=None)
        return Survey(options, folder).first_cases(functions)


def add_tests(corpus: Corpus, file: Path, root: Path, options: Options, source: Source) -> None:
    cases = [each for each in cases_in(root, str(options.target)) if each not in corpus.entries]
    with own_levels() as lender, ServerPool(lender=lender) as servers:
        for case in cases:
            began_s = time.monotonic()
            with records.recording(options, servers.scratch) as (watching, reach):
                results = list(run_tests([case], root, watching, None, servers, math.inf))
            print(*(f"{each.outcome:11} {case}: {each.reason[:200]}" for each in results), flush=True)
            if results and all(each.outcome in ("passed", "undecided") for each in results):
                corpus.add(case, time.monotonic() - began_s, source.keys_reached(reach), serves=True)
                corpus.save(file)
            servers.trim(2)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("corpus", type=Path, nargs="?", help="its file. By default, the bundled one")
    arguments.add_argument("--tests", type=Path, metavar="SOURCE", help="add the tests of upstream's source")
    arguments.add_argument("--most-seconds", type=float, default=20, help="only tests that take no longer")
    options = arguments.parse_args()
    target = resolve(options.target, None, Cache())
    options.corpus = options.corpus or shipped_for(target)
    corpus, source = Corpus.load(options.corpus), Source(target.ascend.root)
    if options.tests:
        limits = Options(options.target, jobs=1, timeout_s=options.most_seconds)
        add_tests(corpus, options.corpus, options.tests.resolve(), limits, source)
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
