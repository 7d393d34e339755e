"""This module finds a smaller scenario with the same errors, for a report that somebody else must read."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ascendsim.errors import AscendsimError
from ascendsim.findings import Identity, by_cause
from ascendsim.report.report import Report
from ascendsim.scenario.cluster import DEVICES, POOL_FILES
from ascendsim.scenario.references import check_references
from ascendsim.scenario.schema import Scenario, Workload
from ascendsim.scenario.set_aside import set_aside

BUDGET_S = 120  # No further run begins after this time.
ONE_REQUEST = Workload(requests=1, input_tokens=(16, 16), output_tokens=(2, 2))
# Without these, it would be another deployment, or one that does not fit.
_KEPT = ("host", "port", "served-model-name", "quantization", "headless", "nnodes", "node-rank", "max-model-len")
_KEPT_PARTS = ("parallel", "transfer-config", "master-", "_IP", "_IFNAME", DEVICES, *POOL_FILES, "PYTHONHASHSEED")
_FORMS = (
    "fill_cache",
    "sampling",
    "turns",
    "adapters",
    "images",
    "prompt",
    "prefixes",
    "concurrency",
    "rate",
)

Item = TypeVar("Item")
AnyReport = TypeVar("AnyReport", bound=Report)


def smallest(scenario: Scenario, report: AnyReport, run: Callable[[Scenario], Report]) -> tuple[Scenario, AnyReport]:
    """Return the smallest scenario found that has each cause of the report's errors, and the report as of that one."""
    wanted = _causes_of(report)
    if not wanted or report.backend != "sim":
        return scenario, report
    deadline_s, tried = time.monotonic() + BUDGET_S, [scenario]
    for smaller in (_least, _fewer_faults, _plainer_requests, _fewer_requests, _fewer_settings):
        candidates = smaller(scenario)
        while candidate := next((each for each in candidates if each not in tried), None):
            if time.monotonic() > deadline_s:
                return scenario, report
            tried.append(candidate)
            try:
                check_references(candidate)
                trial = run(candidate)
            except AscendsimError:
                continue
            if _causes_of(trial) == wanted:
                scenario, report = candidate, _as_seen_in(trial, report)
                candidates = smaller(scenario)
    return scenario, report


def _causes_of(report: Report) -> set[Identity]:
    return {cause.identity("line") for cause, _ in by_cause(report.findings) if cause.severity == "error"}


def _as_seen_in(trial: Report, report: AnyReport) -> AnyReport:
    """Return the report with the trial's findings. A finding that both have keeps a remedy that was tried."""
    before = {each.identity("line"): each for each in report.findings}
    findings = []
    for each in trial.findings:
        old = before.get(each.identity("line"), each)
        told = {name: getattr(each, name) for name in ("message", "details", "time_s", "story", "sources", "functions")}
        findings.append(replace(old, **told, cause=each.cause, instance=each.instance))
    return replace(report, findings=findings)


def _least(scenario: Scenario) -> Iterator[Scenario]:
    yield scenario.model_copy(update={"workload": ONE_REQUEST, "faults": []})


def _fewer_faults(scenario: Scenario) -> Iterator[Scenario]:
    for gone in _parts(scenario.faults):
        yield scenario.model_copy(update={"faults": [each for each in scenario.faults if each not in gone]})


def _plainer_requests(scenario: Scenario) -> Iterator[Scenario]:
    forms = [name for name in _FORMS if getattr(scenario.workload, name) != Workload.model_fields[name].default]
    for gone in _parts(forms):
        yield _with_workload(scenario, gone)


def _fewer_requests(scenario: Scenario) -> Iterator[Scenario]:
    workload = scenario.workload
    if workload.arrivals:
        arrivals = workload.arrivals[: workload.count]
        for gone in _parts(range(len(arrivals))):
            if kept := [each for index, each in enumerate(arrivals) if index not in gone]:
                yield _with_workload(scenario, ["requests"], arrivals=kept)
        return
    for count in (1, 2, workload.requests // 2, workload.requests - 1):
        if 0 < count < workload.requests:
            yield _with_workload(scenario, (), requests=count)


def _fewer_settings(scenario: Scenario) -> Iterator[Scenario]:
    for gone in _parts(settings_of(scenario)):
        yield without(scenario, gone)


def _parts(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Yield all the items, then each half, each quarter and so on. Later items come first."""
    size = len(items)
    while size:
        for end in range(len(items), 0, -size):
            yield items[max(0, end - size) : end]
        size //= 2


def _with_workload(scenario: Scenario, gone: Collection[str], **changes: Any) -> Scenario:
    kept = scenario.workload.model_dump(exclude_unset=True, exclude=set(gone))
    return scenario.model_copy(update={"workload": Workload.model_validate(kept | changes)})


def settings_of(scenario: Scenario) -> list[str]:
    """Return the variables and the flags that a deployment can do without."""
    instances = set_aside(scenario)[0].instances.values()
    names = [name for each in instances for name, value in each.env.items() if value is not None]
    names += [f"--{name}" for each in instances for name in each.args if name not in _KEPT and name[0] != "-"]
    return [name for name in dict.fromkeys(names) if not any(part in name for part in _KEPT_PARTS)]


def without(scenario: Scenario, names: Collection[str]) -> Scenario:
    changed = scenario.model_copy(deep=True)
    for instance in changed.instances.values():
        for name in names:
            (instance.args if name.startswith("--") else instance.env).pop(name.removeprefix("--"), None)
    return changed
