"""This module gives each finding the script's line that it comes from, and says what to change there."""

import difflib
import errno
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, pairwise

from ascendsim.checks.address import AddressClash, NoListener
from ascendsim.checks.memory import DeviceFull
from ascendsim.checks.no_reuse import KVNotLoaded
from ascendsim.checks.reserved_port import ReservedPort
from ascendsim.checks.start import NeverReady, StartFailed
from ascendsim.checks.unread_key import UnreadKey
from ascendsim.driver.driver import ONE_SIDE_NOTES
from ascendsim.driver.faults import missed_note
from ascendsim.findings import Details, Finding, Raised, verdict_of
from ascendsim.preflight.planning.building import Plan
from ascendsim.preflight.planning.servers import Served
from ascendsim.preflight.planning.transports import transport_remedies
from ascendsim.preflight.risks import as_risks, cause_of
from ascendsim.preflight.script_checks import problems_of
from ascendsim.replay.cut_ranks import NoDevice
from ascendsim.report.check import CheckReport, ScriptFinding
from ascendsim.report.report import Report
from ascendsim.scenario.addresses import AddressSetting, address_settings, setting_for
from ascendsim.scenario.cluster import DEVICES, POOL_FILES, plan_cluster, sharing_devices, workers_of
from ascendsim.scenario.kv_size import sizing_flag
from ascendsim.scenario.roles import connectors_of, roles_of
from ascendsim.scenario.set_aside import part_needing, set_aside

NO_REMEDY = "The target fails with these flags."
CHANGE_THIS_COMMAND = "Change this command as the message says."
ONLY_WHEN_FULL = "This showed only once the KV cache was full, so a real server gets there under load."
_NO_PREEMPTION = missed_note("preempt", 1)
_CONFIG = "kv-transfer-config"
_NEVER_CHECKED = (
    "drivers, CANN and the kernels' arithmetic",
    "NICs, RDMA, firewalls and routes",
    "the tokenizer and the weights",
    "the scripts' own proxy and mooncake_master, other than their addresses",
)
_OF_A_MOMENT = ("crash", "hang", "request-error", "response", "wrong-kv")  # Such a finding says when it happened.
_SAFE_PORTS = range(36000, 49000, 100)  # above the ranges that any release of Mooncake draws from


def advised(report: Report, plan: Plan, filling_s: float = math.inf) -> CheckReport:
    """Return the check's report of a run. From `filling_s` on, the run has filled the KV caches."""
    report = replace(report, findings=as_risks(report.findings), unsupported=[*report.unsupported, *plan.reading.gaps])
    of_the_run = [_advised(finding, plan, filling_s) for finding in report.findings]
    of_the_scripts = [
        _tied(Finding.at(0, each.instance, each.details, severity=each.severity), each.where, each.remedy)
        for each in problems_of(plan, report)
    ]
    of_the_run = [_traced(finding, of_the_run, of_the_scripts) for finding in of_the_run]
    findings: list[Finding] = sorted([*of_the_scripts, *of_the_run], key=lambda finding: finding.severity)
    stages = {role.stage for role in roles_of(plan.scenario).values()} - {"encode"}
    if stages in ({"prefill"}, {"decode"}):  # Its sockets are for the side that is missing.
        findings = [finding for finding in findings if finding.check != "unused-socket"]
    scripts = {name: served.where() for name, served in plan.servers.items()}
    return replace(
        CheckReport(**vars(report), scripts=scripts),
        verdict=verdict_of(findings, report.unsupported),
        findings=findings,
        unchecked=list(_unchecked(report, plan)),
        notes=list(_notes(report, plan)),
    )


def _unchecked(report: Report, plan: Plan) -> Iterator[str]:
    if _NO_PREEMPTION in report.notes:
        yield "preemption, because no two requests decoded at once"
    yield from plan.reading.unchecked
    if left_out := [*plan.reading.left_out, *set_aside(plan.scenario)[1].names]:
        yield f"the flags and variables that were left out: {', '.join(left_out)}"
    yield from report.unchecked
    if report.runner == "light":
        yield "the target's own model runner, because the light runner was used"
    if not plan.scenario.has_real_frontend:
        yield "the API server and upstream's proxy"
    yield from _NEVER_CHECKED


def _notes(report: Report, plan: Plan) -> Iterator[str]:
    yield from plan.reading.notes
    said_elsewhere = (_NO_PREEMPTION, *ONE_SIDE_NOTES.values())
    yield from (note for note in report.notes if note not in said_elsewhere)
    if names := plan.reading.stand_ins:
        yield f"These variables are unknown, so they keep the script's own text: {', '.join(names)}."
    yield f"The device is assumed to be {plan.scenario.device}. `--set device=NAME` changes that."


def _advised(finding: Finding, plan: Plan, filling_s: float) -> ScriptFinding:
    served = plan.servers.get(finding.instance or "") or next(iter(plan.servers.values()))
    if specific := next(_remedies(finding, served, plan), None):
        tied = _tied(finding, *specific)
    else:
        tied = replace(_tied(finding, served.where(_CONFIG), _general_advice(served, plan)), is_explained=False)
    if finding.time_s >= filling_s and finding.check in _OF_A_MOMENT and finding.severity == "error":
        return replace(tied, needs_full_cache=True, remedy=f"{tied.remedy} {ONLY_WHEN_FULL}")
    return tied


def _general_advice(served: Served, plan: Plan) -> str:
    sentences = [NO_REMEDY]
    if connectors := connectors_of(served.args, plan.scenario):
        sentences.append(f"`ascendsim matrix --cell {connectors[0].name}` shows which roles and options work.")
    return " ".join([*sentences, "Try another release with --target."])


def _traced(
    finding: ScriptFinding, of_the_run: list[ScriptFinding], of_the_scripts: list[ScriptFinding]
) -> ScriptFinding:
    """Point a finding to the line of another error, if it probably only follows from that one."""
    errors = [each for each in of_the_run if each.severity == "error"]
    is_a_start = finding.check == "start"
    for error in errors:
        if error.check == "transport" and (is_a_start or not finding.is_explained):
            return _following(finding, error.script, error.remedy)
    for error in reversed(errors):
        if error.check == "address" and is_a_start and error.instance == finding.instance:
            return _following(finding, error.script, error.remedy)
    for error in of_the_scripts:
        if error.severity == "error" and not finding.is_explained:
            return _following(
                finding, error.script, "This may follow from the error at this line. Mend that one first."
            )
    return finding


def _following(finding: ScriptFinding, where: str, remedy: str) -> ScriptFinding:
    return replace(finding, script=where, remedy=remedy, is_explained=True, needs_full_cache=False)


def _tied(finding: Finding, where: str, remedy: str) -> ScriptFinding:
    return ScriptFinding(**vars(finding), script=where, remedy=remedy)


def _remedies(finding: Finding, served: Served, plan: Plan) -> Iterator[tuple[str, str]]:
    """List each line and remedy that may apply, the most specific first."""
    check, details = finding.check, finding.details
    if check == "start" and (broken := served.broken_json()):
        yield broken
    if check == "start" and (container := served.place.container) and container.devices is not None:
        visible, needed = len([*filter(None, served.env[DEVICES].split(","))]), workers_of(served.args)
        if visible < min(needed, len(container.devices)):
            yield served.where("", DEVICES), f"A container numbers its devices from 0. List {needed} of those numbers."
        if visible < needed:
            yield (
                container.where,
                f"The server needs {needed} devices, and the container has {len(container.devices)}. Give it more.",
            )
    yield from transport_remedies(details, served)
    for name, where, remedy in served.place.container.injected if served.place.container else ():
        if isinstance(details, Raised) and re.search(rf"\b{name}\b", details.error):
            yield where, remedy
    yield from _for_an_address(details, served, plan)
    if isinstance(details, UnreadKey):
        remedy = f"Write {details.nearest} instead." if details.nearest else f"Remove {details.key}."
        yield served.where(_CONFIG, details.key), remedy
    if check not in ("start", "unused-socket") and plan.proxy and plan.proxy.order != "auto":
        yield from _for_the_proxy(plan)
    seeds = {each.env.get("PYTHONHASHSEED") for each in plan.servers.values()}
    if isinstance(details, KVNotLoaded) and details.medium == "pool" and (len(seeds) > 1 or seeds & {None, "random"}):
        remedy = "Export the same PYTHONHASHSEED, such as 0, for every instance. The pool's keys depend on it."
        yield served.where("", "PYTHONHASHSEED"), remedy
    connectors = [each.name for each in connectors_of(served.args, plan.scenario)]
    if (
        isinstance(details, StartFailed)
        and "memory" in details.error
        and (earlier := _before_on_its_devices(served, plan))
    ):
        remedy = f"Give it devices of its own, in {DEVICES}, or choose a --gpu-memory-utilization that fits both."
        yield served.where("gpu-memory-utilization", DEVICES), f"It shares a device with {earlier}. {remedy}"
    if isinstance(details, Raised) and details.topic == "kernel-input":
        for variable in (name for name in served.env if f"{name}=" in details.error):
            yield served.where("", variable), f"Change {variable} as the message says."
    elif isinstance(details, StartFailed):
        yield from _for_a_start(details, served, connectors)
    if isinstance(details, NeverReady):
        remedy = "Check that each rank is started once, with rank 0's address and port."
        yield served.where("data-parallel-address"), remedy
    if check == "unused-socket":
        yield served.where(_CONFIG), "This does no harm, but nothing else can have that address."
    if cause_of(finding):
        yield served.where(), "This is a risk of this release. It serves, but a busy device may garble a token."
    if isinstance(details, NoDevice):
        yield served.where("", DEVICES), f"List {details.needed} devices in {DEVICES}, or start fewer ranks here."
    if check == "race" and finding.severity == "warning":
        yield served.where("speculative-config"), "It serves. Watch the rate of accepted drafts."
    if finding.code == "wrong-fake-kernel":
        yield served.where(), "This is a risk of this release, wherever torch.compile traces that op."
    if check == "growth":
        yield served.where(_CONFIG), "It serves, but watch this server over a long run, or try another release."


def _before_on_its_devices(served: Served, plan: Plan) -> str:
    name = next(name for name, each in plan.servers.items() if each is served)
    return " and ".join(sorted(sharing_devices(plan_cluster(plan.scenario)).get(name, ())))


def _for_an_address(details: Details, served: Served, plan: Plan) -> Iterator[tuple[str, str]]:
    settings = list(address_settings(served.args, plan.scenario))
    match details:
        case DeviceFull(instances=[_], kv_bytes=0):
            yield served.where("tensor-parallel-size"), "The model does not fit, even without a KV cache."
        case DeviceFull(instances=[_]):
            flag = sizing_flag(served.args)
            yield served.where(flag), f"Make the KV cache smaller, with a lower --{flag}."
        case DeviceFull():
            yield served.where("", DEVICES), f"Give each instance devices of its own, in {DEVICES}."
        case NoListener():
            keys = [each.key for each in settings if each.of_connector and each.key and each.ports][:1]
            wanted = ", ".join(["kv_role", *keys])
            yield served.where(_CONFIG, *keys), f"Check its peer's {wanted} and sizes, and both hosts' addresses."
        case AddressClash(address=address) | ReservedPort(address=address):
            if setting := setting_for(address, settings):
                yield (
                    _where(setting, served),
                    _another_address(setting, plan, reserved=isinstance(details, ReservedPort)),
                )
            yield served.where(), f"Change the flag or key that sets {address}, or move this server to another host."
        case Raised(errno=errno.EADDRINUSE):  # No clash is reported for the sockets between vLLM's own processes.
            for setting in settings:
                if setting.flag == "data-parallel-rpc-port":
                    yield _where(setting, served), _another_address(setting, plan)
            yield served.where(), "A port of this server is taken. Give each server on a host ports of its own."


def _where(setting: AddressSetting, served: Served) -> str:
    return served.where(setting.flag, setting.key) if setting.key else served.where(setting.flag)


def _another_address(setting: AddressSetting, plan: Plan, *, reserved: bool = False) -> str:
    if not setting.ports:
        return f"Give each instance on a host its own {setting.name}."
    everyone = [each for served in plan.servers.values() for each in address_settings(served.args, plan.scenario)]
    taken = {port for each in everyone for port in each.ports}
    if reserved or setting.of_connector:
        hundreds = {port // 100 for port in taken}
        free = next((port for port in _SAFE_PORTS if port // 100 not in hundreds), _SAFE_PORTS[0])
    else:
        free = next(
            port for port in count(setting.ports.start) if taken.isdisjoint(range(port, port + len(setting.ports)))
        )
    if setting.of_connector:
        return f"Use another {setting.name}, such as {free}. Each worker takes one port from there on."
    example = f"tcp://*:{free}" if setting.key else free
    return f"Give this server another {setting.name}, such as {example}."


def _for_the_proxy(plan: Plan) -> Iterator[tuple[str, str]]:
    assert plan.proxy
    roles, where = roles_of(plan.scenario).values(), plan.proxy.command.where
    if any(role.decode_first for role in roles) != (plan.proxy.order == "decode-first"):
        needed, name = ("prefill-first", "") if plan.proxy.order == "decode-first" else ("decode-first", "layerwise_")
        yield where, f"This connector needs a {needed} proxy, such as load_balance_proxy_{name}server_example.py."
    if any(role.stage == "prefill" and "handoff" in role.loads for role in roles):
        yield where, "It lists a kv_consumer as a prefiller. Swap its prefiller and decoder lists."


def _for_a_start(details: StartFailed, served: Served, connectors: list[str]) -> Iterator[tuple[str, str]]:
    """Look for the names of the server's own flags and keys in the target's exception, in any spelling."""
    error = f"{details.error} {details.last_error or ''}"
    words = [word.replace("_", "-") for word in re.findall(r"[A-Za-z][\w-]+", error)]
    config = served.args.get(_CONFIG)
    names = re.findall(r"\w+_\w+", error) + [
        "_".join(pair).lower() for pair in pairwise(words)
    ]  # "TP size" is tp_size.
    keys = [name for name in names if config and (name in str(config) or (name.startswith("kv_") and name in error))]
    for variable in POOL_FILES:
        if variable in error and variable not in served.env:
            yield served.where(), f"Export {variable} for this server, with the path of the pool's config file."
    if details.topic == "kv-cache-memory":
        remedy = "Lower --max-model-len, or raise --gpu-memory-utilization. The free memory is ascendsim's estimate."
        yield served.where("max-model-len"), remedy
    if "GPU memory utilization" in error:
        yield served.where("gpu-memory-utilization"), "Lower --gpu-memory-utilization."
    subject, _, offered = error.partition("{")  # The names that a registry does have follow in braces.
    for name, value in served.args.items():
        if part_needing(f"--{name}") and value in re.findall(r"[\w.-]+", subject) and not str(value).isdecimal():
            nearest = difflib.get_close_matches(value, re.findall(r"[\w.-]+", offered), 1)
            change = f"Write --{name} {nearest[0]}." if nearest else f"Change --{name}."
            yield served.where(name), f"This release does not know {value}. {change}"
    if flag := next((word for word in words if word in served.offsets and ("-" in word or f"--{word}" in error)), None):
        yield served.where(flag, *keys if flag == _CONFIG else ()), f"Change --{flag} as the message says."
    if keys or (config and (details.topic == "connector" or any(name in error for name in connectors))):
        what = f"{keys[0]} in --{_CONFIG}" if keys else f"--{_CONFIG}, or the flag that it contradicts,"
        yield served.where(_CONFIG, *keys), f"Set {what} as the message says."
    yield served.where(), CHANGE_THIS_COMMAND
