"""This module runs the scenario of a check, and turns its report into the check's."""

from collections.abc import Callable
from dataclasses import replace

from ascendsim.errors import TargetError
from ascendsim.events import Event, GapHit
from ascendsim.preflight.advice import advised
from ascendsim.preflight.building import Plan
from ascendsim.replay import Options, replay
from ascendsim.report.check import CheckReport
from ascendsim.report.report import Report
from ascendsim.sim.servers import ServerPool


def judge(
    plan: Plan, options: Options, servers: ServerPool, watched: Callable[[], Options] | None = None
) -> tuple[CheckReport, Plan]:
    """Return the report, and the plan that it is of. Where a real frontend cannot run, the stand-in does.

    `watched` gives options with new observers for each run.
    """
    gaps: list[GapHit] = []

    def observe(event: Event) -> None:
        if isinstance(event, GapHit):
            gaps.append(event)

    def run(plan: Plan) -> Report:
        given = watched() if watched else options
        return replay(plan.scenario, replace(given, observers=(*given.observers, observe)), servers)

    if plan.scenario.frontend == "stand-in" or plan.scenario.proxy_script:
        return advised(run(plan), plan), plan
    report: Report | None = None
    try:
        report = run(plan)
        # The stand-in cannot avoid a worker's gap. Only images reach a worker in another form with it.
        is_a_workers = gaps and "worker" in gaps[0].process and not plan.scenario.workload.images
        if is_a_workers or not report.unsupported:
            return advised(report, plan), plan
        reason = f"ascendsim does not model {report.unsupported[0].what}"
    except TargetError as error:  # The proxy may be missing, or may need a download on a machine that is offline.
        reason = error.problem
    plain = replace(plan, scenario=plan.scenario.model_copy(update={"frontend": "stand-in"}))
    result = advised(run(plain), plain)
    if report and result.unsupported:
        return result, plain
    return replace(
        result, notes=[f"A stand-in played the API server and the proxy, because {reason}.", *result.notes]
    ), plain
