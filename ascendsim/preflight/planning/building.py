"""This module makes one scenario of the servers and the proxy that the scripts start."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from ascendsim.errors import ScenarioError
from ascendsim.preflight.planning.completeness import missing_ranks, missing_side
from ascendsim.preflight.planning.hosts import machine_of, place
from ascendsim.preflight.planning.images import device_of, release_of
from ascendsim.preflight.planning.models import choose_model
from ascendsim.preflight.planning.plugins import settle_plugins
from ascendsim.preflight.planning.probing import probing
from ascendsim.preflight.planning.proxies import Proxy, serving
from ascendsim.preflight.planning.servers import Served, read_server
from ascendsim.preflight.planning.transports import installed_mooncake, use_fabric_memory
from ascendsim.preflight.reading.launches import Launches, options_of
from ascendsim.preflight.reading.shell.state import Command, Reading
from ascendsim.preflight.reading.shell.unknowns import plain
from ascendsim.scenario.cluster import DEVICES, POOL_FILES, size_of, workers_of
from ascendsim.scenario.document import Document, Source
from ascendsim.scenario.limits import oversizes
from ascendsim.scenario.loading import from_document
from ascendsim.scenario.presets import quantisation_in
from ascendsim.scenario.roles import roles_of
from ascendsim.scenario.scale import cut_down
from ascendsim.scenario.schema import MooncakeMaster, Scenario

_DEVICES_OF_AN_A2 = 8


@dataclass(frozen=True)
class Plan:
    """A plan is the scenario that a check runs, with the commands from which it was made."""

    scenario: Scenario
    servers: Mapping[str, Served]  # by instance
    proxy: Proxy | None
    masters: Sequence[Command]
    reading: Reading


def build(
    launches: Launches,
    model: str | None,
    overrides: Sequence[str],
    *,
    same_host: bool = False,
    target: str | None = None,
) -> Plan:
    with launches.reading.slips.named_first():
        return _build(launches, model, overrides, same_host=same_host, target=target)


def _build(
    launches: Launches, model: str | None, overrides: Sequence[str], *, same_host: bool, target: str | None
) -> Plan:
    reading = launches.reading
    found = [read_server(server, reading) for server in launches.servers]
    for each in found:
        for flag, problem, remedy in oversizes(each.args):
            raise ScenarioError(problem, remedy, each.where(flag))
    for served in found:
        settle_plugins(served, reading)
    hosts, (model, similar) = place(found, reading, same_host=same_host), choose_model(found, model, reading)
    # The script's environment is all there is: no hash seed or pool config is supplied, and no device is given out.
    instances: list[dict[str, Any]] = [
        {
            "host": host[-200:],
            "env": dict.fromkeys(("PYTHONHASHSEED", DEVICES, *POOL_FILES)) | each.env,
            "args": {"port": int(each.port) if each.port.isdecimal() else each.port} | each.args,
        }
        | ({"files": each.files} if each.files else {})
        | _container_of(each)
        | ({"machine": machine} if (machine := machine_of(each, host)) else {})
        for each, host in zip(found, hosts, strict=True)
    ]
    draft = Scenario.model_validate({"instances": {str(index): each for index, each in enumerate(instances)}})
    roles = list(roles_of(draft).values())
    names = _names([role.stage for role in roles])
    servers, named = dict(zip(names, found, strict=True)), dict(zip(names, instances, strict=True))
    data: dict[str, Any] = {"model": model, "device": _device(found, model, reading), "instances": named}
    data |= {"stands_in_for": similar} if similar else {}
    data |= {"mooncake_master": flags} if (flags := _master_flags(launches)) else {}
    data |= {"mooncake": version} if (version := installed_mooncake(reading)) else {}
    data["as_written"] = True
    data["scale"] = "cut"  # A check asks for no times.
    wanted = "decode-first" if any(role.decode_first for role in roles) else "prefill-first"
    proxy = min(map(Proxy, launches.proxies), key=lambda each: each.order != wanted, default=None)  # a page shows both
    if proxy:
        data["proxy"] = proxy.order
        for stage, host, port in proxy.peers():
            if len(listed := serving(host, port, servers)) == 1:
                named[listed[0]]["stage"] = stage
    for waiting, gap in missing_ranks(servers):
        reading.gaps.append(gap)
        for name in waiting:
            named[name]["configure_only"] = True
    document = Document(found[0].server.origin, data)
    document.places = {("instances", name): served.where() for name, served in servers.items()}
    if release := release_of(found, target, reading):
        data["target"], document.places["target",] = release
    scaling = [each for each in overrides if each.startswith("scale=")]
    scenario = from_document(Source(document, overridden=frozenset({"model"})), scaling)
    data |= {"frontend": "real", **probing(cut_down(scenario)[0], reading)}
    scenario = from_document(Source(document, overridden=frozenset({"model"})), overrides)
    if lack := missing_side(scenario, servers):
        reading.gaps.append(lack)
    return Plan(scenario, servers, proxy, launches.masters, reading)


def _container_of(served: Served) -> dict[str, str]:
    """Return the key that keeps a container's ipc paths apart. It shares them if it mounts its machine's /tmp."""
    container = served.place.container
    return (
        {"container": container.name[-200:]}
        if container and container.name and served.place.mounted("/tmp") != "/tmp"
        else {}
    )


def _master_flags(launches: Launches) -> dict[str, float]:
    """Return those flags of the scripts' `mooncake_master` that change what a pool does."""
    flags: dict[str, float] = {}
    for command in launches.masters:
        for name, values in options_of(command).items():
            key, value = name.replace("-", "_"), plain("".join(values[:1]))
            if key in MooncakeMaster.model_fields:
                try:
                    flags |= MooncakeMaster.model_validate({key: value}).model_dump(exclude_none=True)
                except ValidationError:
                    launches.reading.notes[f"{command.where}: --{key} has no usable value, and was left out."] = None
    return flags


def _names(stages: Sequence[str]) -> list[str]:
    totals, seen, names = Counter(stages), Counter[str](), []
    for stage in stages:
        seen[stage] += 1
        names.append(("server" if stage == "all" else stage) + (str(seen[stage]) if totals[stage] > 1 else ""))
    return names


def _device(servers: Sequence[Served], model: str, reading: Reading) -> str:
    """Return the device that the page's headings or the images name, or else the smallest one that the scripts fit."""
    if device := device_of(servers, reading):
        return device
    if re.search(r"\b310P\b", reading.headings) and not re.search(r"\bA[23]\b", reading.headings):
        return "310p3"
    if "950" in reading.headings or re.search("mxfp|w4a4", quantisation_in(model) or ""):
        return "950pr" if "950PR" in reading.headings else "950dt"
    if re.search(r"\bA3\b", reading.headings) and not re.search(r"\bA2\b", reading.headings):
        return "a3"
    counts = [workers_of(each.args) for each in servers]
    counts += [size_of(word.strip()) + 1 for each in servers for word in each.env.get(DEVICES, "").split(",")]
    return "a3" if max(counts) > _DEVICES_OF_AN_A2 or use_fabric_memory(servers) else "910b3"
