"""Gives each instance what its scenario leaves open: an address, an HTTP port and devices."""

import ipaddress
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ascendsim.interfaces import Launch
from ascendsim.scenario.schema import Scenario

_DEVICES = "ASCEND_RT_VISIBLE_DEVICES"
_FIRST_HOST = ipaddress.ip_address("198.18.0.1")  # from a range that is reserved for tests
_FIRST_PORT = 8000


def plan_cluster(scenario: Scenario) -> list[Launch]:
    instances = scenario.instances
    addresses: dict[str, str] = {}
    taken_devices: dict[str, set[str]] = defaultdict(set)
    for instance in instances.values():
        taken_devices[instance.host].update((instance.env.get(_DEVICES) or "").replace(" ", "").split(","))
        if named := instance.env.get("VLLM_HOST_IP"):
            addresses.setdefault(instance.host, named)
    free_addresses = _free((_FIRST_HOST + n for n in itertools.count()), set(addresses.values()))
    free_ports = _free(itertools.count(_FIRST_PORT), {str(each.args.get("port")) for each in instances.values()})
    free_devices = {host: _free(itertools.count(), taken) for host, taken in taken_devices.items()}

    launches = []
    for name, instance in instances.items():
        if instance.host not in addresses:
            addresses[instance.host] = next(free_addresses)
        env: dict[str, str | None] = {"PYTHONHASHSEED": "0", **instance.env}
        env["VLLM_HOST_IP"] = env.get("VLLM_HOST_IP") or addresses[instance.host]
        if _DEVICES not in env:
            env[_DEVICES] = ",".join(itertools.islice(free_devices[instance.host], workers_of(instance.args)))
        args = instance.args if "port" in instance.args else {**instance.args, "port": next(free_ports)}
        chosen = {key: value for key, value in env.items() if value is not None}
        launches.append(Launch(name, instance.host, instance.container or "", chosen, args))
    return launches


def workers_of(args: Mapping[str, Any]) -> int:
    return math.prod(
        _size(args.get(f"{kind}-parallel-size")) for kind in ("tensor", "pipeline", "data", "prefill-context")
    )


def _size(value: object) -> int:
    """What is not a size is for the target to refuse."""
    text = str(value)
    return max(1, int(text)) if text.isdecimal() and len(text) < 10 else 1


def _free(candidates: Iterator[object], taken: set[str]) -> Iterator[str]:
    return (text for text in map(str, candidates) if text not in taken)
