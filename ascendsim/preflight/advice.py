"""Says of each finding which line of the script it comes from, and what to change there."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from ascendsim.preflight.building import Plan
from ascendsim.preflight.hosts import is_address
from ascendsim.preflight.proxies import addresses, serving
from ascendsim.preflight.servers import Served
from ascendsim.report.check import CheckReport, ScriptFinding
from ascendsim.report.report import Finding, Report, verdict_of
from ascendsim.scenario.cluster import DEVICES, size_of
from ascendsim.scenario.roles import connectors_of, roles_of

_CONFIG = "kv-transfer-config"
_NEVER_CHECKED = (
    "drivers, CANN and the kernels' arithmetic",
    "NICs, RDMA, firewalls and routes",
    "the API server, the tokenizer and the weights",
    "the real proxy, and services such as mooncake_master",
)
_SAFE_PORTS = range(36000, 49000, 100)  # above the ranges that any release of Mooncake draws from


def advised(report: Report, plan: Plan) -> CheckReport:
    reading, findings = plan.reading, [_advised(finding, plan) for finding in report.findings]
    clashes = {each.instance: each for each in findings if each.check == "address"}
    for index, finding in enumerate(report.findings):
        if finding.check == "start" and not finding.refusal and (clash := clashes.get(finding.instance)):
            findings[index] = _tied(finding, clash.script, clash.remedy)
    findings = sorted([*_of_the_proxy(plan), *findings], key=lambda finding: finding.severity)
    stages = {role.stage for role in roles_of(plan.scenario).values()} - {"encode"}
    if stages in ({"prefill"}, {"decode"}):  # its sockets are for the side that is missing
        findings = [finding for finding in findings if finding.check != "unused-socket"]
    unchecked = [
        *(f"the hand-off, as there is only a {side} side" for side in ("prefill", "decode") if stages == {side}),
        *reading.unchecked,
        *([f"what was set aside: {', '.join(reading.set_aside)}"] if reading.set_aside else []),
        *["the target's own model runner, as the light one stood in"] * (report.runner == "light"),
        *_NEVER_CHECKED,
    ]
    notes = [*reading.notes, *(note for note in report.notes if not note.startswith("There is only a"))]
    if reading.stand_ins:
        notes.append(f"These cannot be known, and kept the script's own text: {', '.join(reading.stand_ins)}.")
    return replace(
        CheckReport(**vars(report), unchecked=unchecked, scripts={n: s.where() for n, s in plan.servers.items()}),
        verdict=verdict_of([*findings], report.unsupported),
        findings=[*findings],
        notes=[*notes, f"The device was taken to be {plan.scenario.device}. `--set device=NAME` changes that."],
    )


def _advised(finding: Finding, plan: Plan) -> ScriptFinding:
    served = plan.servers.get(finding.instance or "") or next(iter(plan.servers.values()))
    where, remedy = next(_remedies(finding, served, plan))
    return _tied(finding, where, remedy)


def _tied(finding: Finding, where: str, remedy: str) -> ScriptFinding:
    message = f"{finding.message}\n{where}: {remedy}"
    return ScriptFinding(**vars(replace(finding, message=message)), script=where, remedy=remedy)


def _remedies(finding: Finding, served: Served, plan: Plan) -> Iterator[tuple[str, str]]:
    """The most specific first."""
    check, message = finding.check, finding.message
    if check == "start" and (broken := served.broken_json()):
        yield broken
    if check in ("address", "reserved-port") or "Address already in use" in message:
        yield from _for_an_address(finding, served, plan)
    if check == "unread-key":
        key, *nearest = re.findall(r"'([^']+)'", message)
        yield served.where(_CONFIG, key), f"Write {nearest[0]} instead." if nearest else f"Remove {key}."
    if check not in ("start", "unused-socket") and plan.proxy and plan.proxy.order != "auto":
        yield from _for_the_proxy(plan)
    seeds = {each.env.get("PYTHONHASHSEED") for each in plan.servers.values()}
    if check == "no-reuse" and "stored" in message and (len(seeds) > 1 or seeds & {None, "random"}):
        remedy = "Export the same PYTHONHASHSEED, such as 0, for every instance. The pool's keys depend on it."
        yield served.where("", "PYTHONHASHSEED"), remedy
    if check == "start":
        yield from _for_a_start(message, served)
    if check == "unused-socket":
        yield served.where(_CONFIG), "This does no harm, but nothing else can have that address."
    connectors = connectors_of(served.args, plan.scenario)
    others = (
        f"`ascendsim matrix --cell {connectors[0].name}` shows which roles and options work. " if connectors else ""
    )
    yield served.where(_CONFIG), f"The target fails with these flags. {others}Try another release with --target."


def _for_an_address(finding: Finding, served: Served, plan: Plan) -> Iterator[tuple[str, str]]:
    message, taken = finding.message, {port // 100 for each in plan.servers.values() for port in _ports(each, plan)}
    free = next((port for port in _SAFE_PORTS if port // 100 not in taken), _SAFE_PORTS[0])
    if " of device " in message:
        yield served.where("", DEVICES), f"Give each instance devices of its own, in {DEVICES}."
    if "ipc://" in message:
        yield served.where(_CONFIG, "lookup_rpc_port"), "Give each instance on a host a lookup_rpc_port of its own."
    if " dials " in message:
        yield (
            served.where(_CONFIG, "kv_port"),
            "Check its peer's kv_role, kv_port and sizes, and both hosts' addresses.",
        )
    if "frontend" in message:
        used = [size_of(each.args.get("port", 8000)) for each in plan.servers.values()]
        port = free if finding.check == "reserved-port" else max(used) + 1
        yield served.where("port"), f"Give this server another --port, such as {port}."
    yield (
        served.where(_CONFIG, "kv_port"),
        f"Use another kv_port, such as {free}. Each worker takes one port from there on.",
    )


def _ports(served: Served, plan: Plan) -> list[int]:
    return [size_of(each.config.get("kv_port")) for each in connectors_of(served.args, plan.scenario)]


def _for_the_proxy(plan: Plan) -> Iterator[tuple[str, str]]:
    assert plan.proxy
    roles, where = roles_of(plan.scenario).values(), plan.proxy.command.where
    if any(role.decode_first for role in roles) != (plan.proxy.order == "decode-first"):
        needed, name = ("prefill-first", "") if plan.proxy.order == "decode-first" else ("decode-first", "layerwise_")
        yield where, f"This connector needs a {needed} proxy, such as load_balance_proxy_{name}server_example.py."
    if any(role.stage == "prefill" and "handoff" in role.loads for role in roles):
        yield where, "It lists a kv_consumer as a prefiller. Swap its prefiller and decoder lists."


def _for_a_start(message: str, served: Served) -> Iterator[tuple[str, str]]:
    """The flags that the target's message names, however it spells them."""
    words = [word.replace("_", "-") for word in re.findall(r"[A-Za-z][\w-]+", message)]
    config = served.args.get(_CONFIG)
    names = re.findall(r"\w+_\w+", message) + ["_".join(pair).lower() for pair in pairwise(words)]  # "TP size"
    keys = [name for name in names if config and (name in str(config) or (name.startswith("kv_") and name in message))]
    if "KV cache" in message and "memory" in message:
        remedy = "Lower --max-model-len, or raise --gpu-memory-utilization. The free memory is ascendsim's estimate"
        yield served.where("max-model-len"), f"{remedy}, and may be off by some GiB."
    if flag := next(
        (word for word in words if word in served.offsets and ("-" in word or f"--{word}" in message)), None
    ):
        yield served.where(flag, *keys if flag == _CONFIG else ()), f"Change --{flag} as the message says."
    if keys or (config and re.search("KV transfer|[Cc]onnector", message)):
        what = f"{keys[0]} in --{_CONFIG}" if keys else f"--{_CONFIG}, or the flag that it contradicts,"
        yield served.where(_CONFIG, *keys), f"Set {what} as the message says."
    if "never became ready" in message:
        yield (
            served.where("data-parallel-address"),
            "Check that each rank is started once, with rank 0's address and port.",
        )
    yield served.where(), "Change this command as the message says."


def _of_the_proxy(plan: Plan) -> Iterator[ScriptFinding]:
    """The real proxy does not run, so its addresses are held against the servers' here."""
    if plan.proxy is None:
        return
    where, servers, problems = plan.proxy.command.where, plan.servers, dict[str, str]()
    known = {address for served in servers.values() for address in addresses(served)} - {"0.0.0.0"}
    present = {role.stage for role in roles_of(plan.scenario).values()}
    for stage, host, port in plan.proxy.peers():
        if not (host and port):
            problems[f"the proxy's lists of {stage} hosts and ports differ in length"] = "Give each port its host."
        elif port.isdecimal() and host in known and stage in present and not serving(host, port, servers):
            problems[f"the proxy dials {host}:{port} for {stage}, and no server has that port"] = (
                "Use a server's --port."
            )
    host, port = plan.proxy.port
    local = [name for name, each in servers.items() if each.server.command.script is plan.proxy.command.script]
    for name in serving(host, port, servers):
        if name in local or (is_address(host) and host in known):
            problems[f"the proxy binds port {port}, which {name} already has"] = "Give the proxy another --port."
    for problem, remedy in problems.items():
        yield _tied(Finding("address", "error", None, 0, problem), where, remedy)
