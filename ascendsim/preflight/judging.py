"""This module runs the scenario of a check, and turns its report into the check's."""

import math
from collections.abc import Callable
from dataclasses import replace

from ascendsim.errors import TargetError
from ascendsim.events import SECOND, Event, FillingBegan, GapHit
from ascendsim.findings import Gap
from ascendsim.preflight.advice import advised
from ascendsim.preflight.following import Followers, with_followers
from ascendsim.preflight.planning.building import Plan
from ascendsim.replay.options import Options, with_options
from ascendsim.replay.running import replay
from ascendsim.replay.simulation_limits import rests_on_the_model
from ascendsim.report.check import CheckReport
from ascendsim.report.report import Report
from ascendsim.sim.processes.servers import ServerPool


def judge(
    plan: Plan, options: Options, servers: ServerPool, watched: Callable[[], Options] | None = None
) -> tuple[CheckReport, Plan]:
    """Return the report, and the plan that it is of. Where a real frontend cannot run, the stand-in does.

    `watched` gives options with new observers for each run.
    """
    gaps: list[GapHit] = []

    def run(plan: Plan) -> CheckReport:
        filling_s = math.inf

        def observe(event: Event) -> None:
            nonlocal filling_s
            if isinstance(event, GapHit):
                gaps.append(event)
            elif isinstance(event, FillingBegan):
                filling_s = event.time_ns / SECOND

        def attempt(followers: Followers | None) -> Report:
            given = watched() if watched else options
            if followers is None:
                gaps.clear()
                given.progress("Repeating the run with the real runner on every rank")
            observers = (*given.observers, observe, *([followers.on] if followers else []))
            return replay(plan.scenario, replace(given, observers=observers, followers=bool(followers)), servers)

        report = with_followers(with_options(plan.scenario, options), attempt)
        return advised(report, plan, filling_s)

    if plan.scenario.frontend == "stand-in" or plan.scenario.proxy_script:
        return run(plan), plan
    report: CheckReport | None = None
    try:
        report = run(plan)
        # The stand-in cannot avoid a worker's gap. Only images reach a worker in another form with it.
        is_a_workers = gaps and "worker" in gaps[0].process and not plan.scenario.workload.has_images
        if is_a_workers or not _ours(report):
            return report, plan
        reason = _ours(report)[0].statement
    except TargetError as error:  # The proxy may be missing, or may need a download on a machine that is offline.
        reason = error.problem
    plain = replace(plan, scenario=plan.scenario.model_copy(update={"frontend": "stand-in"}))
    result = run(plain)
    if report and _ours(result):
        return result, plain
    return replace(
        result, notes=[f"A stand-in played the API server and the proxy, because {reason}.", *result.notes]
    ), plain


def _ours(report: CheckReport) -> list[Gap]:
    """Return the gaps of the simulation, without those of the user's input."""
    return [gap for gap in report.unsupported if not (gap.remedy or rests_on_the_model(gap))]
