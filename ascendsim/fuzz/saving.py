"""This module saves each cause as a scenario that `ascendsim run` replays from a fresh boot."""

import shlex
from dataclasses import replace
from pathlib import Path

from ascendsim.files.saving import write_beside
from ascendsim.fuzz.campaign import Campaign
from ascendsim.report.fuzz import Failure, FuzzReport
from ascendsim.scenario.saving import scenario_text
from ascendsim.targets.tree import parse_version


def saved_report(campaign: Campaign, folder: Path) -> FuzzReport:
    report, fuzz_target, failures = campaign.report(), campaign.fuzz_target, []
    vllm = ["--vllm", fuzz_target.options.vllm] if fuzz_target.options.vllm else []
    for cause in campaign.causes():
        case, finding = cause.outcome.case, cause.outcome.finding
        assert finding
        checks = sorted({each.check for each in cause.outcome.report.findings if each.severity == "error"})
        text = scenario_text(
            case.scenario(fuzz_target.scenario, fuzz_target.block_size),
            description=f"{finding.check} on {finding.instance}: {finding.message.splitlines()[0]}",
            target=report.target,
            expect={report.target: checks, "default": []} if parse_version(report.target) else None,
        )
        file = str(write_beside(folder / f"{finding.check}-seed{case.seed}.yaml", text))
        failures.append(
            Failure(
                seed=case.seed,
                check=finding.check,
                scenario=file,
                seeds=list(cause.seeds),
                requests=len(case.arrivals),
                faults=[fault.kind for fault in case.faults],
                shrunk=cause.shrunk,
                confirmed=cause.confirmed,
                replay=shlex.join(["ascendsim", "run", file, *vllm]),
            )
        )
    return replace(report, failures=failures)
