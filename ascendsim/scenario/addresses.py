"""This module finds the flag or the key of a server that decides an address."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ascendsim.interfaces import Launch
from ascendsim.scenario.cluster import size_of
from ascendsim.scenario.roles import connectors_of
from ascendsim.scenario.schema import Scenario

_EVENTS = "kv-events-config"
_EVENT_ENDPOINTS = {"endpoint": "tcp://*:5557", "replay_endpoint": None}  # These are vLLM's defaults.
_EC_PORT = 14579


@dataclass(frozen=True)
class AddressSetting:
    """This is a flag or a JSON key that decides which ports, or which ipc path, a server binds."""

    flag: str
    key: str | None = None  # This is a key in the flag's JSON.
    ports: range = range(0)
    path: str | None = None  # This is an ipc address. "" stands for a path that only the connector knows.
    of_connector: bool = False
    value: str = ""  # The connector makes its ipc path of this.

    @property
    def name(self) -> str:
        if self.key is None:
            return f"--{self.flag}"
        if self.of_connector:
            return self.key
        return f"{self.key} in --{self.flag}"


def address_settings(args: Mapping[str, Any], scenario: Scenario) -> Iterator[AddressSetting]:
    """List vLLM's own settings, and then those that the recipes of the server's connectors name."""
    replicas = size_of(args.get("data-parallel-size"))
    yield AddressSetting("port", ports=_ports(args.get("port"), 1))
    if replicas > 1:
        yield AddressSetting("data-parallel-rpc-port", ports=_ports(args.get("data-parallel-rpc-port", 29550), 1))
    if isinstance(events := args.get(_EVENTS), dict):
        for key, default in _EVENT_ENDPOINTS.items():
            if (endpoint := str(events.get(key) or default)).startswith("tcp://"):
                yield AddressSetting(_EVENTS, key, _ports(endpoint.rpartition(":")[2], replicas))
            elif endpoint.startswith("ipc://"):
                yield AddressSetting(_EVENTS, key, path=endpoint)
    workers = math.prod(
        size_of(args.get(f"{kind}-parallel-size")) for kind in ("tensor", "pipeline", "prefill-context")
    )
    most_ports = replicas * (workers + 1)  # Each worker may take a port, and so may each scheduler.
    for connector in connectors_of(args, scenario):
        flag = f"{connector.kind}-transfer-config"
        values = connector.config | connector.extra
        if connector.recipe is None and "kv_port" in values:
            yield AddressSetting(flag, "kv_port", _ports(values["kv_port"], most_ports), of_connector=True)
        if not connector.recipe:
            continue
        for key, address in connector.recipe.addresses.items():
            if address.scheme == "ipc":
                yield AddressSetting(flag, key, path="", of_connector=True, value=str(values.get(key, "")))
            else:
                ports = _ports(values.get(key, address.default), most_ports)
                yield AddressSetting(flag, key, ports, of_connector=True)


def ec_consumer_addresses(launch: Launch, scenario: Scenario) -> list[str]:
    """Return where an encoder pushes to, for each data-parallel rank that the server's frontend can choose."""
    args = launch.args
    for connector in connectors_of(args, scenario):
        if connector.recipe and connector.recipe.is_pushed and connector.role != "ec_producer":
            host = str(connector.config.get("ec_ip", "127.0.0.1"))
            host = launch.env["VLLM_HOST_IP"] if host in ("0.0.0.0", "::") else host
            host = f"[{host}]" if ":" in host else host
            port, step = size_of(connector.config.get("ec_port", _EC_PORT)), size_of(args.get("tensor-parallel-size"))
            own = args.get("data-parallel-rank")
            ranks = [int(str(own))] if str(own).isdecimal() else range(size_of(args.get("data-parallel-size")))
            return [f"tcp://{host}:{port + rank * step}" for rank in ranks]
    return []


def setting_for(address: str, settings: list[AddressSetting]) -> AddressSetting | None:
    """Return the setting that decides an address. Of several ranges with the port, the last to start wins."""
    if address.startswith("ipc://"):
        return next((each for each in settings if each.path in (address, "")), None)
    port = size_of(address.rpartition(":")[2])
    return max((each for each in settings if port in each.ports), key=lambda each: each.ports.start, default=None)


def _ports(first: object, count: int) -> range:
    return range(size_of(first), size_of(first) + count) if str(first).isdecimal() else range(0)
