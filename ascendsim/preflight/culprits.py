"""This module finds the setting that a failure needs. It runs the check again without some of the scripts' settings."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ascendsim.findings import Finding
from ascendsim.preflight.advice import CHANGE_THIS_COMMAND
from ascendsim.preflight.judging import judge
from ascendsim.preflight.planning.building import Plan
from ascendsim.replay.options import Options
from ascendsim.replay.shrinking import ONE_REQUEST, settings_of, without
from ascendsim.report.check import CheckReport, ScriptFinding
from ascendsim.scenario.scale import running_workers
from ascendsim.sim.processes.servers import ServerPool

MOST_RUNS = 8
_MOST_WORKERS = 16  # With more, each run takes minutes.


def with_culprit(report: CheckReport, plan: Plan, options: Options, servers: ServerPool) -> CheckReport:
    """Return the report, with a remedy that was tried for its first error that no setting explains yet."""
    error = next((each for each in report.findings if each.severity == "error"), None)
    if not isinstance(error, ScriptFinding) or error.is_tried or running_workers(plan.scenario) > _MOST_WORKERS:
        return report
    if error.is_explained and error.remedy != CHANGE_THIS_COMMAND:
        return report
    scenario, trials = plan.scenario, dict[frozenset[str], CheckReport]()
    if error.check == "start":
        scenario = scenario.model_copy(update={"workload": ONE_REQUEST, "faults": []})

    def helps(names: Collection[str]) -> bool:
        options.progress(f"Trying without {', '.join(names)}")
        trial = judge(replace(plan, scenario=without(scenario, names)), replace(options, observers=()), servers)[0]
        trials[frozenset(names)] = trial
        return _is_rid_of(error, trial)

    culprits = fewest(settings_of(scenario), helps)
    if not culprits:
        return report
    passes = trials[frozenset(culprits)].verdict == "pass"
    outcome = ("it starts" if error.check == "start" else "it passes") if passes else "this error is gone"
    remedy = f"Remove or change {' and '.join(culprits)}. We ran the check again without that, and {outcome}."
    told = replace(error, script=_line_of(culprits[0], error, plan), remedy=remedy, is_explained=True, is_tried=True)
    return replace(report, findings=[told if each is error else each for each in report.findings])


def fewest(names: Sequence[str], helps: Callable[[Sequence[str]], bool]) -> Sequence[str]:
    """Return as few of the names as still help, or none if many must go together."""
    if not (names and helps(names)):
        return ()
    runs = 1
    while len(names) > 1 and runs < MOST_RUNS:
        for half in (names[: len(names) // 2], names[len(names) // 2 :]):
            runs += 1
            if helps(half):
                names = half
                break
        else:
            break
    return names if len(names) <= 3 else ()


def _is_rid_of(error: Finding, trial: CheckReport) -> bool:
    """Return whether the trial has got past the error. One that fails to start may only have stopped earlier."""
    errors = [each for each in trial.findings if each.severity == "error"]
    is_cut_short = trial.verdict == "unsupported" or any(each.check == "start" for each in errors)
    return not is_cut_short and all(each.identity("cause") != error.identity("cause") for each in errors)


def _line_of(name: str, error: Finding, plan: Plan) -> str:
    flag = name.removeprefix("--")
    having = [own for own, each in plan.scenario.instances.items() if flag in (each.env if flag == name else each.args)]
    served = plan.servers[str(error.instance) if error.instance in having else having[0]]
    return served.where("", name) if flag == name else served.where(flag)
