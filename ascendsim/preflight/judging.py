"""This module runs the scenario of a check, and turns its report into the check's."""

import re
from collections.abc import Callable
from dataclasses import replace

from ascendsim.errors import TargetError
from ascendsim.preflight.advice import advised
from ascendsim.preflight.building import Plan
from ascendsim.replay import Options, replay
from ascendsim.report.check import CheckReport
from ascendsim.report.report import Report
from ascendsim.sim.servers import ServerPool

_WORKER_CODE = re.compile(r"vllm(_ascend|/v1)/(_310p|attention|models|ops|quantization|worker)/")


def judge(
    plan: Plan, options: Options, servers: ServerPool, watched: Callable[[], Options] | None = None
) -> tuple[CheckReport, Plan]:
    """Return the report, and the plan that it is of. Where a real frontend cannot run, the stand-in does.

    `watched` gives options with new observers for each run.
    """

    def run(plan: Plan) -> Report:
        return replay(plan.scenario, watched() if watched else options, servers)

    if plan.scenario.frontend == "stand-in" or plan.scenario.proxy_script:
        return advised(run(plan), plan), plan
    report: Report | None = None
    try:
        report = run(plan)
        if not _may_be_the_frontends(report, plan):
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


def _may_be_the_frontends(report: Report, plan: Plan) -> bool:
    """Return whether the stand-in may avoid a gap. Only images reach a worker in another form with it."""
    gaps = report.unsupported
    return bool(gaps and (plan.scenario.workload.images or not _WORKER_CODE.match(gaps[0].where or "")))
