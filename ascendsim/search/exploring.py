"""This module is `ascendsim fuzz` without a scenario. It mutates the corpus, and keeps what reaches new branches."""

import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ascendsim import events
from ascendsim.findings import Finding
from ascendsim.matrix.cells import Cell
from ascendsim.matrix.running import run_cell
from ascendsim.parallel.executor import Executor, JobContext
from ascendsim.replay.options import Options
from ascendsim.report.matrix import CellReport
from ascendsim.search import mutations, records
from ascendsim.search.branches import Source, merged
from ascendsim.search.choosing import Chooser
from ascendsim.search.corpus import Code, Corpus
from ascendsim.search.values import Choice, Kinds, name_of
from ascendsim.targets.target import Target

_ROUND = 50  # After so many runs, the corpus is saved, and the fork servers that were not used lately end.
_KEPT_SERVERS = 6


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
        self._code = Code(target, self.source)
        corpus.forget_changed_refusals(self._code)
        corpus.forget_old_failures(self.source)
        self._chooser = Chooser(kinds, corpus, self.source, seed, guided=guided)

    def explore(
        self,
        executor: Executor,
        options: Options,
        goes_on: Callable[[int], bool],
        file: Path | None = None,
        *,
        shrinks: bool = True,
    ) -> None:
        """Run cells while `goes_on` holds for the number of those that have begun."""
        begun, quiet = itertools.count(), replace(options, progress=Options.progress)
        chosen = self._chooser.cells(self._shrunk if shrinks else lambda: None)
        cells = itertools.takewhile(lambda _: goes_on(next(begun)), chosen)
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
        corpus.pairs.add(report.values, serves=serves)
        new = 0
        if report.verdict == "refused":
            corpus.add_refusal(report.name, report.findings[0], self._code)
        elif report.verdict != "unsupported":
            new = corpus.add(report.name, ran.seconds, self.source.keys_reached(ran.reach), serves=serves)
        self._chooser.note(report.values, new, ran.seconds, serves=serves)
        if error := ran.error:
            connector = None if error.where else str(report.values.get("connector")).partition("/")[0]
            cause = self.causes.setdefault((error.identity("line"), connector), Cause(ran, []))
            cause.runs.append(corpus.runs)
            if len(report.values) < len(cause.simplest.report.values):
                cause.simplest, cause.is_shrunk = ran, False

    def _shrunk(self) -> Choice | None:
        """Return the next cell that narrows a cause down."""
        for cause in (each for each in self.causes.values() if not each.is_shrunk):
            if (choice := self._chooser.around(cause.simplest.report.values)) is not None:
                return choice
            cause.is_shrunk = True
        return None


def _trim(job_context: JobContext) -> None:
    job_context.servers.trim(_KEPT_SERVERS)
