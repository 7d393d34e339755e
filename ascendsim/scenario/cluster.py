"""This module gives each instance what its scenario leaves open: an address, an HTTP port and devices."""

import copy
import ipaddress
import itertools
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ascendsim.interfaces import Launch
from ascendsim.protocol.messages import DEVICES_PER_HOST
from ascendsim.scenario.roles import connectors_of
from ascendsim.scenario.schema import Scenario

DEVICES = "ASCEND_RT_VISIBLE_DEVICES"
POOL_FILES = ("MOONCAKE_CONFIG_PATH", "MMC_LOCAL_CONFIG_PATH")  # Each names the config file of a kind of pool.
_FIRST_HOST = ipaddress.ip_address("198.18.0.1")  # from a range that is reserved for tests
_FIRST_PORT = 8000
_USUAL_DEVICES = 8


def plan_cluster(scenario: Scenario) -> list[Launch]:
    """Return how each instance is launched. It gets a free address, port and devices, unless it names its own."""
    instances = scenario.instances
    addresses: dict[str, str] = {}
    taken_devices: dict[str, set[str]] = defaultdict(set)
    for instance in instances.values():
        listed = instance.env.get(DEVICES) or ""
        taken_devices[instance.host].update(listed.replace(" ", "").split(","))
        if named := instance.env.get("VLLM_HOST_IP"):
            addresses.setdefault(instance.host, named)
    free_addresses = _free((_FIRST_HOST + n for n in itertools.count()), set(addresses.values()))
    taken_ports = {str(each.args.get("port")) for each in instances.values()}
    free_ports = _free(itertools.count(_FIRST_PORT), taken_ports)
    free_devices = {host: _free(itertools.count(), taken) for host, taken in taken_devices.items()}

    launches = []
    for name, instance in instances.items():
        if instance.host not in addresses:
            addresses[instance.host] = next(free_addresses)
        env: dict[str, str | None] = {"PYTHONHASHSEED": "0", **instance.env}
        env["VLLM_HOST_IP"] = env.get("VLLM_HOST_IP") or addresses[instance.host]
        if DEVICES not in env:
            env[DEVICES] = ",".join(itertools.islice(free_devices[instance.host], workers_of(instance.args)))
        args = instance.args
        if "port" not in args:
            args = {**args, "port": next(free_ports)}
        chosen = {key: value for key, value in env.items() if value is not None}
        launches.append(
            Launch(name, instance.host, instance.container or "", chosen, args, machine=instance.machine or "")
        )
    return launches


def sharing_devices(launches: Sequence[Launch]) -> dict[str, set[str]]:
    """Return for each instance the earlier ones that use one of its devices."""
    users: dict[tuple[str, str], set[str]] = defaultdict(set)
    earlier: dict[str, set[str]] = {launch.name: set() for launch in launches}
    for launch in launches:
        visible = devices_of(launch.env.get(DEVICES), launch.args) or itertools.count()
        machine = launch.machine or launch.host
        for device in map(str, itertools.islice(visible, workers_of(launch.args))):
            earlier[launch.name] |= users[machine, device] - {launch.name}
            users[machine, device].add(launch.name)
    return earlier


def host_devices(scenario: Scenario, generation: str) -> int:
    """Return how many devices a host has. That is 16 for an A3. Others have 8, unless the scenario needs 16."""
    workers: Counter[str] = Counter()
    for instance in scenario.instances.values():
        workers[instance.host] += workers_of(instance.args)
    named = (devices_of(each.env.get(DEVICES), each.args) or () for each in scenario.instances.values())
    needs = [*workers.values(), *(int(word) + 1 for listed in named for word in listed if word.isdecimal())]
    is_usual = generation != "A3" and max(needs, default=DEVICES_PER_HOST) <= _USUAL_DEVICES
    return _USUAL_DEVICES if is_usual else DEVICES_PER_HOST


def devices_of(listed: str | None, args: Mapping[str, Any]) -> list[str] | None:
    """Return the devices that an instance may use, or None for all. `--device-ids` counts among the `listed` ones."""
    visible = None if listed is None else listed.replace(" ", "").split(",")
    chosen = re.findall(r"\d+", str(args.get("device-ids", "")))
    if visible is None:
        return chosen or None
    return [device for each in chosen for index, device in enumerate(visible) if str(index) == each] or visible


def spans_instances(args: Mapping[str, Any]) -> bool:
    """Return whether the instance has only some ranks of a group, and so cannot become ready alone."""
    return replicas_of(args) < size_of(args.get("data-parallel-size")) or size_of(args.get("nnodes")) > 1


def contained(args: Mapping[str, Any], scenario: Scenario) -> dict[str, Any]:
    """Move the folders that connectors write to into the run's own folder.

    Every host sees them, as on a shared mount.
    """
    args = copy.deepcopy(dict(args))
    for connector in connectors_of(args, scenario):
        if not connector.recipe:
            continue
        for key, default in connector.recipe.paths.items():
            moved = "shared" + os.path.normpath(f"/{connector.extra.get(key, default)}")
            connector.config[f"{connector.kind}_connector_extra_config"] = connector.extra | {key: moved}
    return args


def workers_of(args: Mapping[str, Any]) -> int:
    """Count the workers on the instance's own host."""
    sizes = (size_of(args.get(f"{kind}-parallel-size")) for kind in ("tensor", "pipeline", "prefill-context"))
    per_replica = math.prod(sizes)
    nodes = size_of(args.get("nnodes"))
    if nodes > 1:
        return max(1, size_of(args.get("data-parallel-size")) * per_replica // nodes)
    return replicas_of(args) * per_replica


def replicas_of(args: Mapping[str, Any]) -> int:
    """Count the data-parallel ranks that the instance itself runs."""
    if "data-parallel-size-local" in args:
        return size_of(args["data-parallel-size-local"])
    if "data-parallel-rank" in args:  # With an external load balancer, each instance is one rank.
        return 1
    return size_of(args.get("data-parallel-size"))


def size_of(value: object) -> int:
    """Return the value as a size, or 1 if it is none. The target itself refuses a bad size."""
    text = str(value)
    return max(1, int(text)) if text.isdecimal() and len(text) < 10 else 1


def _free(candidates: Iterator[object], taken: set[str]) -> Iterator[str]:
    return (text for text in map(str, candidates) if text not in taken)
