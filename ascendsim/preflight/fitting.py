"""Where a deployment does not fit its devices, this module looks for settings that do, and tries them."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ascendsim.checks.memory import DeviceFull
from ascendsim.checks.start import StartFailed
from ascendsim.findings import Finding
from ascendsim.preflight.planning.building import Plan
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.report.check import CheckReport, ScriptFinding
from ascendsim.report.report import Report
from ascendsim.scenario.cluster import DEVICES, host_devices, plan_cluster, sharing_devices, size_of, workers_of
from ascendsim.scenario.devices import find_device
from ascendsim.scenario.kv_size import BLOCKS, UTILIZATION, sizing_flag
from ascendsim.scenario.schema import Scenario, Workload
from ascendsim.sim.processes.servers import ServerPool

_MOST_TRIALS = 3
_SPARE_BYTES = 1 << 30  # Our figures are estimates, so a setting should leave this much free.
_USUAL_UTILIZATION, _HIGHEST_UTILIZATION = 0.9, 0.95
_MOST_WEIGHTS = 0.8  # With more ranks, the weights should take at most this share of a device.
_LENGTH, _RANKS = "max-model-len", "tensor-parallel-size"
_FITTING_LENGTH = re.compile(r"maximum model length is (\d+)")
_TOO_LITTLE_FREE = "Free memory on device"


class Setting(NamedTuple):
    """A setting is a value for one flag of one instance, which may make a deployment fit its devices."""

    instance: str
    flag: str
    value: float


def with_fitting(report: CheckReport, plan: Plan, options: Options, servers: ServerPool) -> CheckReport:
    """Return the report with a remedy that names settings which fit, or says that none of those we tried does."""
    quiet = replace(options, observers=(), followers=True)

    def run(scenario: Scenario, words: str) -> Report:
        options.progress(f"Trying {words}")
        return replay(scenario, quiet, servers)

    failures = [each for each in report.findings if each.severity == "error" and _is_about_memory(each)]
    if not failures:
        return report
    outcome = search(report, plan.scenario, run)
    findings = list(report.findings)
    for index, finding in enumerate(findings):
        if finding in failures and isinstance(finding, ScriptFinding):
            findings[index] = replace(finding, remedy=f"{finding.remedy} {outcome}", is_tried=True)
    return replace(report, findings=findings)


def search(report: Report, scenario: Scenario, run: Callable[[Scenario, str], Report]) -> str:
    """Change the settings that each report points to, until a trial fits. Return the outcome as a sentence."""
    workload = Workload(requests=2, input_tokens=(16, 16), output_tokens=(2, 2), images=scenario.workload.images)
    trial = scenario.model_copy(update={"workload": workload, "faults": (), "frontend": "stand-in"})
    chosen: dict[tuple[str, str], Setting] = {}
    tried: list[str] = []
    for _ in range(_MOST_TRIALS):
        settings = [setting for each in report.findings for setting in _settings_for(each, report, trial)]
        if not settings:
            break
        chosen |= {(each.instance, each.flag): each for each in settings}
        trial = _with_settings(trial, settings)
        tried.append(_words(list(chosen.values()), scenario))
        report = run(trial, tried[-1])
        if not any(map(_is_about_memory, report.findings)):
            has_started = not report.unsupported and not any(each.check == "start" for each in report.findings)
            if has_started:
                return f"We tried {tried[-1]}, and that fits."
            return f"We tried {tried[-1]}, but the server then stops for another reason."
    if not tried:
        return "No smaller KV cache would help. It needs more devices, or smaller weights."
    return f"Nothing that we tried fits ({'; '.join(tried)}). It needs more devices, or smaller weights."


def _is_about_memory(finding: Finding) -> bool:
    details = finding.details
    if isinstance(details, StartFailed):
        return details.topic == "kv-cache-memory" or _TOO_LITTLE_FREE in details.error
    return isinstance(details, DeviceFull)


def _settings_for(finding: Finding, report: Report, scenario: Scenario) -> Iterator[Setting]:
    details, name = finding.details, finding.instance
    if not _is_about_memory(finding) or name not in scenario.instances:
        return
    sharers = _sharers(name, scenario)
    share = _hundredths(_USUAL_UTILIZATION / len(sharers))
    if len(sharers) > 1 and all(_utilization(each, scenario) > share for each in sharers):
        yield from (Setting(each, UTILIZATION, share) for each in sharers)
    elif isinstance(details, DeviceFull):
        yield from _for_a_full_device(details, report, scenario)
    elif isinstance(details, StartFailed) and not _has_overflowed(name, report):
        yield from _for_a_refusal(details.error, name, scenario)


def _has_overflowed(name: str, report: Report) -> bool:
    return any(isinstance(each.details, DeviceFull) and name in each.details.instances for each in report.findings)


def _for_a_full_device(full: DeviceFull, report: Report, scenario: Scenario) -> Iterator[Setting]:
    """Shrink each KV cache on the device by the same share. If no cache is left then, spread the weights."""
    excess_bytes = full.full_load_bytes + _SPARE_BYTES - full.hbm_bytes
    if excess_bytes >= full.kv_bytes:
        if len(full.instances) == 1:
            factor = max(2, math.ceil(full.weights_bytes / (_MOST_WEIGHTS * full.hbm_bytes)))
            yield from _more_ranks(full.instances[0], factor, scenario)
        return
    kept_share = 1 - excess_bytes / full.kv_bytes
    for name in full.instances:
        args = scenario.instances[name].args
        kv_bytes = report.capacity[name].kv_bytes if name in report.capacity else full.kv_bytes
        flag = sizing_flag(args)
        if flag == UTILIZATION:
            value = _hundredths(_utilization(name, scenario) - kv_bytes * (1 - kept_share) / full.hbm_bytes)
        elif flag == BLOCKS:
            value = int(size_of(args[flag]) * kept_share)
        else:
            asked_bytes = int(args[flag]) if str(args[flag]).isdecimal() else kv_bytes
            value = int(asked_bytes * kept_share) // 10**8 * 10**8
        if value > 0:
            yield Setting(name, flag, value)


def _for_a_refusal(error: str, name: str, scenario: Scenario) -> Iterator[Setting]:
    """Yield a setting for a server that vLLM refuses, because it asks for too much memory or has too little for KV."""
    utilization = _utilization(name, scenario)
    offered = _FITTING_LENGTH.search(error)
    if _TOO_LITTLE_FREE in error:
        if utilization > _HIGHEST_UTILIZATION:
            yield Setting(name, UTILIZATION, _HIGHEST_UTILIZATION)
    elif offered and (length := int(0.9 * int(offered[1])) // 1024 * 1024):
        # Prefill and decode must agree on the length.
        yield from (Setting(each, _LENGTH, length) for each in _longer_than(length, scenario))
    elif utilization < _HIGHEST_UTILIZATION and sizing_flag(scenario.instances[name].args) == UTILIZATION:
        yield Setting(name, UTILIZATION, _HIGHEST_UTILIZATION)
    else:
        yield from _more_ranks(name, 2, scenario)


def _longer_than(length: int, scenario: Scenario) -> Iterator[str]:
    for name, instance in scenario.instances.items():
        if not 1 < size_of(instance.args.get(_LENGTH)) <= length:
            yield name


def _more_ranks(name: str, factor: int, scenario: Scenario) -> Iterator[Setting]:
    """Yield a larger tensor-parallel size, if the server stands alone and one host has that many devices."""
    args = scenario.instances[name].args
    factor = 1 << (factor - 1).bit_length()
    devices_per_host = host_devices(scenario, find_device(scenario).generation)
    if len(scenario.instances) == 1 and workers_of(args) * factor <= devices_per_host:
        yield Setting(name, _RANKS, size_of(args.get(_RANKS)) * factor)


def _sharers(name: str, scenario: Scenario) -> list[str]:
    earlier = sharing_devices(plan_cluster(scenario))
    return [each for each in earlier if each == name or each in earlier[name] or name in earlier[each]]


def _utilization(name: str, scenario: Scenario) -> float:
    return float(scenario.instances[name].args.get(UTILIZATION) or _USUAL_UTILIZATION)


def _hundredths(share: float) -> float:
    return math.floor(round(share * 100, 6)) / 100


def _with_settings(scenario: Scenario, settings: list[Setting]) -> Scenario:
    instances = dict(scenario.instances)
    for name, flag, value in settings:
        changes: dict[str, Any] = {"args": instances[name].args | {flag: value}}
        if flag == _RANKS:
            changes["env"] = instances[name].env | {DEVICES: None}
        instances[name] = instances[name].model_copy(update=changes)
    return scenario.model_copy(update={"instances": instances})


def _words(settings: list[Setting], scenario: Scenario) -> str:
    names: dict[str, list[str]] = defaultdict(list)
    for name, flag, value in settings:
        names[f"--{flag} {value}"].append(name)
    return " and ".join(
        words if len(own) == len(scenario.instances) else f"{words} on {', '.join(own)}" for words, own in names.items()
    )
