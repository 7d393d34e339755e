"""This module is `ascendsim fuzz` without a scenario. It mutates the corpus, and keeps what reaches new branches."""

import ast
import functools
import itertools
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ascendsim import events
from ascendsim.errors import ScenarioError
from ascendsim.findings import Finding
from ascendsim.matrix.cells import Cell
from ascendsim.matrix.running import run_cell
from ascendsim.parallel.executor import Executor, JobContext
from ascendsim.replay.options import Options
from ascendsim.report.matrix import CellReport
from ascendsim.search import mutations, records
from ascendsim.search.branches import Branch, Source, merged
from ascendsim.search.corpus import Code, Corpus
from ascendsim.search.scenarios import cell_of
from ascendsim.search.switches import Switches
from ascendsim.search.values import SEEDED, Choice, Item, Kinds, completed, name_of, parsed, with_values
from ascendsim.targets.target import Target

_ROUND = 50  # After so many runs, the corpus is saved, and the fork servers that were not used lately end.
_KEPT_SERVERS = 6
_MOST_DRAWS = 1000
_MOST_CALLERS = 5
_CANDIDATES = 30  # Of so many draws, the one with most new pairs runs.
_RECENT = 100
_WORTH_TRIMMING = 5


@dataclass(frozen=True)
class Ran:
    """This is one cell's run. Its time is without the imports."""

    report: CellReport
    reach: dict[str, bytes]
    seconds: float
    fired: Counter[str]

    @property
    def error(self) -> Finding | None:
        """Return the first cause of a failure."""
        return next((each for each in self.report.findings if each.severity == "error" and not each.refusal), None)


def run(options: Options, job_context: JobContext, cell: Cell) -> Ran:
    began_s, fired = time.monotonic(), Counter[str]()

    def observe(event: events.Event) -> None:
        nonlocal began_s
        if isinstance(event, events.ClusterLaunched):
            began_s = time.monotonic()
        elif isinstance(event, events.FaultInjected):
            fired[event.kind] += 1

    with records.recording(replace(options, observers=(observe,)), job_context.servers.scratch) as (watching, reach):
        report = run_cell(watching, job_context, cell)
    return Ran(report, reach, time.monotonic() - began_s, fired)


@dataclass
class Cause:
    """These runs have one first error. The simplest of them is kept."""

    simplest: Ran
    runs: list[int]
    is_shrunk: bool = False


class Explorer:
    """An explorer can give its results at any moment, so that an interruption loses nothing."""

    def __init__(self, target: Target, kinds: Kinds, corpus: Corpus, seed: int, *, guided: bool = True) -> None:
        self.kinds, self.corpus, self.source = kinds, corpus, Source(target.ascend.root)
        self.causes: dict[object, Cause] = {}
        self.reach: dict[str, bytes] = {}
        self.reports: list[CellReport] = []  # These have only their verdicts, digests and gaps.
        self.fired = Counter[str]()
        self._code, self._switches = Code(target, self.source), Switches(kinds, self.source, corpus)
        self._rng, self._guided = random.Random(f"{seed}/{corpus.runs}"), guided
        self._tried = set(corpus.entries)
        self._recent = deque[Choice](maxlen=_RECENT)  # These have served, also if they have added no branch.
        corpus.forget_changed_refusals(self._code)
        corpus.forget_old_failures(self.source)
        declared = mutations.values_of(kinds, declared=True)
        read = [(kind, name) for kind, name in declared if any(map(self.source.files_with, kinds[kind][name].names()))]
        self._mutator = mutations.Mutator(kinds, self._rng, [*read, *self._rng.sample(declared, len(read) // 10)])
        self._singles = (each for each in mutations.singles(kinds) if not each or corpus.pairs.untried(each))

    def explore(
        self, executor: Executor, options: Options, goes_on: Callable[[int], bool], file: Path | None = None
    ) -> None:
        """Run cells while `goes_on` holds for the number of those that have begun."""
        begun, quiet = itertools.count(), replace(options, progress=Options.progress)
        cells = itertools.takewhile(lambda _: goes_on(next(begun)), self._cells())
        while first := next(cells, None):
            for ran in executor.map(
                functools.partial(run, quiet), itertools.chain([first], itertools.islice(cells, _ROUND - 1))
            ):
                self._take(ran)
                counts = f"{len(self.reports)} runs, {self.corpus.reached.bit_count():,} branches"
                options.progress(f"Fuzzing: {counts}, {len(self.causes)} causes, the last {ran.report.name}")
            executor.everywhere(_trim)
            self.save(file)

    def save(self, file: Path | None) -> None:
        self.corpus.shrink(set(map(name_of, mutations.singles(self.kinds))))
        if file:
            self.corpus.save(file)

    def _take(self, ran: Ran) -> None:
        report, corpus = ran.report, self.corpus
        corpus.runs += 1
        self.reports.append(replace(report, findings=[], sockets=[]))
        self.fired += ran.fired
        self.reach = merged([self.reach, ran.reach])
        serves = report.verdict != "unsupported" and bool(report.metrics.get("completed"))
        serves &= ran.error is None or ran.error.check == "race"
        if serves or report.values.keys().isdisjoint(SEEDED):  # A fault may be all that has made it fail.
            corpus.pairs.add(report.values, serves=serves)
        if serves:
            self._recent.append(report.values)
        if report.verdict == "refused":
            corpus.add_refusal(report.name, report.findings[0], self._code)
        elif report.verdict != "unsupported":
            corpus.add(report.name, ran.seconds, self.source.keys_reached(ran.reach), serves=serves)
        if error := ran.error:
            connector = None if error.where else str(report.values.get("connector")).partition("/")[0]
            cause = self.causes.setdefault((error.identity("line"), connector), Cause(ran, []))
            cause.runs.append(corpus.runs)
            if len(report.values) < len(cause.simplest.report.values):
                cause.simplest, cause.is_shrunk = ran, False

    def _cells(self) -> Iterator[Cell]:
        guided = self._aimed, self._paired, self._trimmed, self._mutated, self._paired
        ways = itertools.cycle(guided if self._guided else (self._random,))
        misses = 0
        while misses < _MOST_DRAWS:
            is_plain = (choice := self._shrunk() if self._guided else None) is not None
            if choice is None and self._guided:
                choice = next(self._singles, None)
            if choice is None:
                choice = self._drawn(next(ways))
            misses += 1
            if choice is None or (name := name_of(choice)) in self._tried:
                continue
            self._tried.add(name)
            if not self.corpus.is_refused(name, exactly=is_plain) and (cell := _valid(self.kinds, choice)):
                misses = 0
                yield cell

    def _drawn(self, way: Callable[[], Choice | None]) -> Choice | None:
        """Draw in one way, until there is a new cell that may serve."""
        for choice in (way() for _ in range(_CANDIDATES)):
            is_new = choice is not None and name_of(choice) not in self._tried
            if choice is not None and is_new and not (self._guided and self.corpus.pairs.is_hopeless(choice)):
                return choice
        return None

    def _shrunk(self) -> Choice | None:
        """Return a failing cell without one of its values."""
        for cause in (each for each in self.causes.values() if not each.is_shrunk):
            for choice in mutations.simpler(self.kinds, cause.simplest.report.values):
                if name_of(choice) not in self._tried:
                    return choice
            cause.is_shrunk = True
        return None

    def _trimmed(self) -> Choice | None:
        """Return an entry without one of its values. That entry has most branches which no simpler one has."""
        counts = self.corpus.own_branches()
        for name in sorted(counts, key=lambda name: -counts[name]):
            choice = parsed(self.kinds, name) or {}
            if counts[name] >= _WORTH_TRIMMING and len(choice) > 2:
                simpler = (each for each in mutations.simpler(self.kinds, choice) if name_of(each) not in self._tried)
                if fresh := next((each for each in simpler if not self.corpus.pairs.is_hopeless(each)), None):
                    return fresh
        return None

    def _mutated(self) -> Choice | None:
        return self._mutator.mutated(self._entry(), self._entry())

    def _entry(self) -> Choice:
        names = [name for name, each in self.corpus.entries.items() if each.serves and not each.is_test]
        return parsed(self.kinds, self._rng.choice(names or ["usual"])) or {}

    def _paired(self) -> Choice | None:
        """Add a value to a cell that has served. Values should meet for the first time, and both bring much code."""

        def promise(choice: Choice) -> float:
            return sum(min(self._richness.get(item, 0) for item in pair) for pair in pairs.untried(choice))

        pairs = self.corpus.pairs
        parents = [self._entry(), *self._rng.sample(self._recent, min(1, len(self._recent)))]
        drawn = filter(None, map(self._mutator.with_a_value, parents * _CANDIDATES))
        return max((each for each in drawn if not pairs.is_hopeless(each)), key=promise, default=None)

    @functools.cached_property
    def _richness(self) -> dict[Item, float]:
        """Return how many branches the plainest cell of each value has. A branch that several have is shared out."""
        listed = mutations.values_of(self.kinds, declared=False)
        entries = {item: self.corpus.entries.get(name_of(completed(self.kinds, dict([item])) or {})) for item in listed}
        usual = self.corpus.entries["usual"].reached if "usual" in self.corpus.entries else 0
        own = {item: entry.reached & ~usual for item, entry in entries.items() if entry and entry.serves}
        shares = Counter(bit for bits in own.values() for bit in _bits_in(bits))
        return {item: sum(1 / shares[bit] for bit in _bits_in(bits)) for item, bits in own.items()}

    def _random(self) -> Choice | None:
        choice: Choice = {}
        for _ in range(self._rng.randint(1, 6)):
            choice = self._mutator.mutated(choice, {}) or choice
        return choice

    def _aimed(self) -> Choice | None:
        """Draw a branch that has not run. Turn on what guards it, in a cell that gets as far as that guard."""
        branch = self._rng.choice(self._all_branches)
        blocked = self._first_unreached(branch)
        for _ in range(_MOST_CALLERS):
            if blocked and not blocked.parent:  # Nothing has called its function.
                callers = self._switches.callers_of(blocked)
                blocked = self._first_unreached(self._rng.choice(callers)) if callers else None
        if not (blocked and blocked.parent) or isinstance(blocked.statements[-1], ast.Raise):
            return None
        mask = self.corpus.mask([blocked.parent.key])
        near = [name for name, each in self.corpus.entries.items() if each.reached & mask and not each.is_test]
        parent = parsed(self.kinds, min(self._rng.choices(near, k=3), key=len)) or {}
        turning = list(self._switches.for_guard(blocked))
        return with_values(self.kinds, parent, self._rng.choice(turning[:3])) if turning else None

    @functools.cached_property
    def _all_branches(self) -> list[Branch]:
        """Return each branch once for each of its statements, so that a large unreached part is drawn often."""
        return [
            branch for file in self.source.texts for branch in self.source.branches(file) for _ in branch.statements
        ]

    def _first_unreached(self, branch: Branch) -> Branch | None:
        unreached = (each for each in branch.upwards() if not self.corpus.mask([each.key]) & self.corpus.reached)
        return next((each for each in reversed(list(unreached)) if each.statements), None)


def _bits_in(bits: int) -> list[int]:
    return [at for at, digit in enumerate(reversed(f"{bits:b}")) if digit == "1"]


def _trim(job_context: JobContext) -> None:
    job_context.servers.trim(_KEPT_SERVERS)


def _valid(kinds: Kinds, choice: Choice) -> Cell | None:
    try:
        return cell_of(kinds, choice)
    except ScenarioError:
        return None
