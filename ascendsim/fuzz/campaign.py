"""A campaign is one `ascendsim fuzz`. It surveys the cluster, runs the seeds, and examines the failures."""

import hashlib
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from ascendsim.findings import Gap, Verdict
from ascendsim.fuzz.cases import Case, Size
from ascendsim.fuzz.causes import Cause, distinct, examine
from ascendsim.fuzz.execute import FuzzTarget, Outcome, Symptom
from ascendsim.fuzz.generate import ClusterProfile, draw, survey
from ascendsim.launch.pace import Pace
from ascendsim.parallel.executor import Executor, JobContext
from ascendsim.replay.preparing import find_target
from ascendsim.report.fuzz import FileCoverage, FuzzReport
from ascendsim.report.readers.recording import Recording
from ascendsim.report.report import Report, SocketRow

_EXPLORING_SHARE = 0.7  # of the time, once there is something to shrink
_SMALLER: tuple[Size, ...] = ("few-blocks", "one-at-a-time")


class Campaign:
    """A campaign can give its report at any moment, so that an interruption loses nothing."""

    def __init__(self, fuzz_target: FuzzTarget, blank: Report, progress: Callable[[str], None]) -> None:
        self.fuzz_target = fuzz_target
        self._base = blank
        self._progress = progress
        self._digests: dict[int, str] = {}
        self._failures: dict[Symptom, dict[int, Outcome]] = defaultdict(dict)  # that no cause explains yet
        self._causes: list[Cause] = []
        self._gaps: dict[Gap, list[int]] = defaultdict(list)
        self._fired: Counter[str] = Counter()
        self.reach: dict[str, bytes] = {}
        self._notes: list[str] = []
        self._has_noted_boots = False

    def run(self, executor: Executor, seeds: int | None, seconds: float | None) -> None:
        cluster = self._survey(executor)
        began_s = time.time()
        seconds = seconds or math.inf
        if cluster:
            self._explore(executor, cluster, seeds, began_s, seconds)
        while self._failures:
            self._progress(f"Shrinking: {len(self._causes)} causes done, {len(self._failures)} symptoms to go")
            groups = [[group[seed] for seed in sorted(group)] for group in self._failures.values()]
            for cause in executor.map(partial(examine, self.fuzz_target, began_s + seconds), groups):
                self._explain(cause)

    def _explore(
        self, executor: Executor, cluster: ClusterProfile, seeds: int | None, began_s: float, seconds: float
    ) -> None:
        """Run seeds until they or the time are used up. After a failure, leave some time for shrinking."""
        scenario, first = self.fuzz_target.scenario, self.fuzz_target.scenario.seed

        def in_time(_: object) -> bool:
            return time.time() - began_s < seconds * (_EXPLORING_SHARE if self._failures else 1)

        numbers = itertools.takewhile(in_time, range(first, first + seeds) if seeds else itertools.count(first))
        pace = Pace()
        cases = (draw(scenario, scenario.runner, cluster, seed) for seed in numbers)
        for outcome in executor.map(self.fuzz_target.run_case, cases):
            self._note(outcome)
            failed = sum(map(len, self._failures.values()))
            done = f"{len(self._digests)} of {seeds}" if seeds else len(self._digests)
            left = pace.time_left(len(self._digests) / seeds if seeds else (time.time() - began_s) / seconds)
            self._progress(f"Fuzzing: {done} seeds, {failed} failed{left}")
        self.reach = _merged(executor.everywhere(partial(_lines, self.fuzz_target)))

    def causes(self) -> list[Cause]:
        """Return the causes so far. A symptom that nobody has examined yet counts as one cause."""
        rest = (Cause(group[min(group)], tuple(sorted(group))) for group in self._failures.values())
        return sorted([*distinct(self._causes), *rest], key=lambda cause: cause.seeds[0])

    def recordings(self, executor: Executor) -> list[Recording]:
        """Run each cause once more, and return the recordings for the page."""
        cases = [cause.outcome.case for cause in self.causes()]
        recorded = dict(executor.map(partial(_record, self.fuzz_target), cases))
        return [recorded[case] for case in cases]

    def report(self) -> FuzzReport:
        """Return the report so far. The caller fills in `failures`, after it has saved their files."""
        findings = [cause.outcome.finding for cause in self.causes() if cause.outcome.finding]
        gaps = [
            replace(gap, what=f"{gap.what} ({len(seeds)} seeds, the first {min(seeds)})")
            for gap, seeds in sorted(self._gaps.items(), key=lambda entry: min(entry[1]))
        ]
        unjudged = sum(map(len, self._gaps.values()))
        files = (FileCoverage.of(name, lines) for name, lines in sorted(self.reach.items()))
        coverage = [each for each in files if each.covered]  # Any other file belongs to another connector.
        report = FuzzReport(**vars(self._base), seeds=len(self._digests), unjudged=unjudged, coverage=coverage)
        if not self._digests:  # no seed ran after the survey
            if report.verdict in ("pass", "unsupported") and not report.unsupported:
                gap = Gap("a campaign in which no seed has run. Give it more --time, or a cluster that serves requests")
                return replace(report, verdict="unsupported", unsupported=[gap])
            return replace(report, findings=findings or report.findings)
        verdict: Verdict
        if findings:
            verdict = "fail"
        elif unjudged == len(self._digests) or any(gap.traceback for gap in gaps):
            verdict = "unsupported"
        else:
            verdict = "pass"
        return replace(
            report,
            verdict=verdict,
            digest=hashlib.sha256(repr(sorted(self._digests.items())).encode()).hexdigest()[:16],
            findings=findings,
            metrics={},
            unchecked=[],
            unsupported=gaps,
            faults=dict(sorted(self._fired.items())),
            notes=self._notes,
        )

    def _survey(self, executor: Executor) -> ClusterProfile | None:
        """Run a few requests without faults, to learn the cluster's pace. Return None if it cannot serve."""
        scenario, runner = self.fuzz_target.scenario, self.fuzz_target.scenario.runner
        self._progress("Surveying the cluster")
        [plain] = executor.map(self.fuzz_target.run_case, [survey(scenario, runner, "as-given")])
        self._base = replace(plain.report, seed=scenario.seed, replay=None)
        if plain.report.unsupported or not plain.report.metrics["completed"]:  # faults would add nothing to that
            if plain.report.verdict == "fail" and plain.symptom:
                self._failures[plain.symptom][plain.case.seed] = plain
            return None
        self.fuzz_target = replace(self.fuzz_target, block_size=plain.seen.block_size)
        others = executor.map(self.fuzz_target.run_case, [survey(scenario, runner, size) for size in _SMALLER])
        starting = {each.case.size for each in others if each.report.kv_blocks.keys() == plain.report.kv_blocks.keys()}
        for size in _SMALLER:
            if size not in starting:
                self._notes.append(f"The cluster does not start with '{size}', so no seed has that size.")
        messages = sum(row.messages for row in plain.report.sockets if row.mode == "bind" and _is_zmq_tcp(row))
        counts = plain.seen.moves + Counter(message=messages)
        return ClusterProfile(
            pace_s=max(plain.report.metrics["mean_e2el_ms"], 1) / 1000,
            per_request={kind: count / len(plain.case.arrivals) for kind, count in counts.items()},
            sizes=("as-given", *(size for size in _SMALLER if size in starting)),
        )

    def _note(self, outcome: Outcome) -> None:
        self._digests[outcome.case.seed] = outcome.report.digest
        self._fired += outcome.seen.fired
        if outcome.no_snapshot and not self._has_noted_boots:
            self._has_noted_boots = True
            self._notes.append(f"Seeds were slow, because each had to boot its own cluster: {outcome.no_snapshot}.")
        if outcome.symptom:
            self._failures[outcome.symptom][outcome.case.seed] = outcome
        elif outcome.report.unsupported:
            self._gaps[outcome.report.unsupported[0]].append(outcome.case.seed)

    def _explain(self, cause: Cause) -> None:
        """Keep a cause, and drop the failures that it explains."""
        symptom = cause.outcome.symptom
        assert symptom
        self._causes.append(cause)
        for seed in cause.seeds:
            del self._failures[symptom][seed]
        if not self._failures[symptom]:
            del self._failures[symptom]


def _is_zmq_tcp(row: SocketRow) -> bool:
    return row.type != "HTTP" and row.address.startswith("tcp://")


def _record(fuzz_target: FuzzTarget, job_context: JobContext, case: Case) -> tuple[Case, Recording]:
    recording = Recording()
    replace(fuzz_target, options=replace(fuzz_target.options, observers=(recording.on,))).run_case(job_context, case)
    return case, recording


def _lines(fuzz_target: FuzzTarget, job_context: JobContext) -> list[tuple[str, bytes]]:
    files: list[Path] = job_context.servers.coverage(find_target(fuzz_target.scenario, fuzz_target.options))
    return [(unquote(file.name), file.read_bytes()) for file in files]


def _merged(records: list[list[tuple[str, bytes]]]) -> dict[str, bytes]:
    """Merge the coverage of all servers."""
    files: dict[str, bytes] = {}
    for name, lines in itertools.chain(*records):
        files[name] = bytes(map(max, lines, files.get(name, lines)))
    return files
