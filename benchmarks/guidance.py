"""This benchmark gives the guided search and a random one equal CPU time, and counts the new branches of each."""

import contextlib
import functools
from pathlib import Path

import psutil
from measure import parser, remembered, workspace

from ascendsim.parallel.threads import ThreadExecutor
from ascendsim.replay.options import Options
from ascendsim.search.corpus import Corpus, shipped_for
from ascendsim.search.exploring import Explorer
from ascendsim.search.space import space_of
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.sim.processes.warm.own import own_levels
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve


def cpu_s() -> float:
    """Return the CPU time of this process and of its descendants, also of those that have ended."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def branches(name: str, seed: int, seconds: float, *, guided: bool, is_fresh: bool = False) -> int:
    """Begin with the shipped corpus, or with none. Return how many branches the search adds. No failure is shrunk."""
    target = resolve(name, None, Cache())
    corpus = Corpus() if is_fresh else Corpus.load(shipped_for(target))
    known = corpus.reached.bit_count()
    # The time of a warm server's forks would not count.
    with (
        workspace(),
        own_levels() as lender,
        ServerPool(lender=lender) as servers,
        ThreadExecutor(1, servers) as executor,
    ):
        explorer = Explorer(target, space_of([target], servers), corpus, seed, guided=guided)
        end_s = cpu_s() + seconds
        explorer.explore(executor, Options(name, timeout_s=300), lambda begun: cpu_s() < end_s, shrinks=False)
    return corpus.reached.bit_count() - known


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seconds", type=float, default=1800, help="for each search")
    arguments.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments.add_argument("--fresh", action="store_true", help="begin with no corpus")
    arguments.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = arguments.parse_args()
    for seed in options.seeds:
        search = functools.partial(branches, options.target, seed, options.seconds, is_fresh=options.fresh)
        name = f"{options.seconds} {seed} {options.fresh}"
        guided, unguided = (
            remembered(options.resume, f"{name} {each}", functools.partial(search, guided=each))
            for each in (True, False)
        )
        print(f"seed {seed}: {guided:,} guided, {unguided:,} unguided", flush=True)


if __name__ == "__main__":
    main()
