"""This module makes the report of a search, and saves each of its causes as a scenario."""

import hashlib
import shlex
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ascendsim.files.saving import write_beside
from ascendsim.findings import Gap, Verdict
from ascendsim.report.fuzz import Failure, FileCoverage, FuzzReport
from ascendsim.scenario.saving import scenario_text
from ascendsim.search.branches import RAN
from ascendsim.search.exploring import Cause, Explorer
from ascendsim.search.scenarios import cell_of
from ascendsim.targets.target import Target


def saved_report(explorer: Explorer, target: Target, folder: Path, seed: int, vllm: str | None) -> FuzzReport:
    reports, causes = explorer.reports, list(explorer.causes.values())
    gaps: dict[Gap, list[str]] = defaultdict(list)
    for report in (each for each in reports if each.verdict == "unsupported"):
        gaps[replace(report.unsupported[0], instance=None)].append(report.name)
    verdict: Verdict = "fail" if causes else "pass"
    if not causes and not any(each.metrics.get("completed") for each in reports):
        verdict = "unsupported"
    refused, corpus = sum(each.verdict == "refused" for each in reports), explorer.corpus
    return FuzzReport(
        verdict=verdict,
        scenario="every configuration",
        target=target.name,
        vllm=str(target.vllm_version),
        backend="sim",
        runner="real",
        seed=seed,
        digest=hashlib.sha256(repr(sorted((each.name, each.digest) for each in reports)).encode()).hexdigest()[:16],
        findings=[error for each in causes if (error := each.simplest.error)],
        unsupported=[replace(gap, what=f"{gap.what} (in {min(names, key=len)})") for gap, names in gaps.items()],
        notes=[f"{refused} cells were refused. The corpus has {len(corpus.entries)} entries, from {corpus.runs} runs."],
        seeds=len(reports),
        unjudged=sum(map(len, gaps.values())),
        failures=[_saved(each, explorer, target, folder, vllm) for each in causes],
        faults=dict(sorted(explorer.fired.items())),
        coverage=[FileCoverage.of(name, lines) for name, lines in sorted(explorer.reach.items()) if RAN in lines],
    )


def _saved(cause: Cause, explorer: Explorer, target: Target, folder: Path, vllm: str | None) -> Failure:
    report, error = cause.simplest.report, cause.simplest.error
    assert error
    scenario = cell_of(explorer.kinds, report.values).scenario
    text = scenario_text(scenario, description=f"{report.name}: {error.message.splitlines()[0]}", target=target.name)
    file = str(write_beside(folder / f"{error.check}-seed{cause.runs[0]}.yaml", text))
    return Failure(
        seed=cause.runs[0],
        check=error.check,
        scenario=file,
        seeds=cause.runs,
        requests=scenario.workload.count,
        faults=[fault.kind for fault in scenario.faults],
        shrunk=cause.is_shrunk,
        confirmed=True,
        replay=shlex.join(["ascendsim", "run", file, *(["--vllm", vllm] if vllm else [])]),
        cell=report.name,
    )
