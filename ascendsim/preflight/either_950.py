"""One image serves the 950DT and the 950PR, which has more memory. So a lack of memory alone is no verdict there."""

from collections.abc import Callable
from dataclasses import replace

from ascendsim.checks.memory import DeviceFull
from ascendsim.checks.start import StartFailed
from ascendsim.findings import Gap, verdict_of
from ascendsim.preflight.planning.building import Plan
from ascendsim.preflight.planning.images import EITHER_950
from ascendsim.report.check import CheckReport
from ascendsim.scenario.schema import source_of

_GAP = Gap(
    "which device this is. The deployment fits a 950PR and does not fit a 950DT, and the image is for both",
    remedy="Add --set device=950pr or --set device=950dt.",
)


def on_either_950(report: CheckReport, plan: Plan, run: Callable[[Plan], CheckReport]) -> CheckReport:
    """Return the report on a 950PR, with a gap, if only the 950DT that we assumed lacks memory."""
    is_assumed = EITHER_950 in plan.reading.notes and "device" not in source_of(plan.scenario).overridden
    if not is_assumed or plan.scenario.device != "950dt" or not _lacks_memory(report):
        return report
    larger = run(replace(plan, scenario=plan.scenario.model_copy(update={"device": "950pr"})))
    if _lacks_memory(larger):
        return report
    gaps = [*larger.unsupported, _GAP]
    notes = [note for note in larger.notes if note != EITHER_950]
    return replace(larger, unsupported=gaps, verdict=verdict_of([*larger.findings], gaps), notes=notes)


def _lacks_memory(report: CheckReport) -> bool:
    errors = [each.details for each in report.findings if each.severity == "error"]
    is_refused = any(isinstance(each, StartFailed) and each.topic == "kv-cache-memory" for each in errors)
    return is_refused or any(isinstance(each, DeviceFull) for each in errors)
