"""This module lists what a firewall between the hosts has to let through."""

import itertools
from collections.abc import Iterator, Sequence

from ascendsim import events
from ascendsim.preflight.planning.building import Plan
from ascendsim.preflight.planning.hosts import first_rank
from ascendsim.preflight.planning.listeners import is_loopback, of_servers
from ascendsim.preflight.planning.servers import Served
from ascendsim.report.check import Opening
from ascendsim.report.report import Report
from ascendsim.scenario.addresses import address_settings
from ascendsim.scenario.cluster import size_of, spans_instances
from ascendsim.scenario.roles import roles_of

_HCCL_FIRST, _HCCL_COUNT = 60000, 32  # These are CANN's defaults.
_VLLM_MASTER_PORT = 29501
_CLIENTS = "clients"


class Ranges(list[events.PortsReserved]):
    """A run tells from which ranges Mooncake picks its ports."""

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.PortsReserved):
            self.append(event)


def openings(plan: Plan, report: Report, ranges: Sequence[events.PortsReserved]) -> list[Opening]:
    """Return one row for each host, purpose and run of ports. Traffic within one host needs none."""
    found = [*_of_servers(plan), *_of_mooncake(plan, report, ranges), *_of_groups(plan)]
    ports: dict[tuple[tuple[str, ...], str, str], set[int]] = {}
    for sources, target, span, purpose in found:
        if others := tuple(sorted({*sources} - {target})):
            ports.setdefault((others, target, purpose), set()).update(span)
    rows = [Opening(sources, target, _spans(own), purpose) for (sources, target, purpose), own in ports.items()]
    return sorted(rows, key=lambda row: row.to_host)


Wanted = Iterator[tuple[Sequence[str], str, range, str]]


def _spans(ports: set[int]) -> str:
    runs = [
        [port for _, port in run]
        for _, run in itertools.groupby(enumerate(sorted(ports)), lambda each: each[1] - each[0])
    ]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs) or "any"


def _of_servers(plan: Plan) -> Wanted:
    roles, listeners = roles_of(plan.scenario), of_servers(plan.servers)
    caller = _CLIENTS
    if plan.proxy:
        proxy = plan.proxy.listener(listeners.values())
        caller = proxy.machine or "the proxy's host"
        callers = [_CLIENTS, *(each.machine for name, each in plan.servers.items() if roles[name].decode_first)]
        for port in filter(str.isdecimal, () if is_loopback(proxy.bind) else proxy.outside_ports):
            yield callers, caller, range(int(port), int(port) + 1), "HTTP, to the proxy"
    for name, served in plan.servers.items():
        for port in filter(str.isdecimal, () if roles[name].headless else listeners[name].outside_ports):
            yield [caller], served.machine, range(int(port), int(port) + 1), "HTTP, to the API server"
        peers = [each.machine for other, each in plan.servers.items() if roles[other].stage != roles[name].stage]
        for setting in address_settings(served.args, plan.scenario):
            if setting.of_connector and setting.ports:
                yield peers, served.machine, setting.ports, f"the connector's messages ({setting.name})"
            elif setting.flag == "kv-events-config" and setting.ports:
                yield ["subscribers"], served.machine, setting.ports, "KV events"


def _of_mooncake(plan: Plan, report: Report, ranges: Sequence[events.PortsReserved]) -> Wanted:
    """List Mooncake's ports. A host whose ranks a cut run has left out gets the ranges of the others."""
    users = [served.machine for served in plan.servers.values() if "kv-transfer-config" in served.args]
    ran = {plan.servers[each.instance].machine for each in ranges}
    for each in ranges:
        for host in {plan.servers[each.instance].machine, *({*users} - ran)}:
            yield users, host, range(each.first, each.last + 1), each.user
    for name, addresses in report.pools.items():
        for host, _, port in (each.rpartition(":") for each in addresses if plan.servers[name].files):
            if port.isdecimal() and not is_loopback(host):
                yield users, host, range(int(port), int(port) + 1), "the pool's master"


def _of_groups(plan: Plan) -> Wanted:
    """List the ports between the ranks of one engine, or of one data-parallel group."""

    def meeting(served: Served) -> str:
        return str(
            [served.args.get(flag) for flag in ("data-parallel-address", "data-parallel-rpc-port", "master-addr")]
        )

    spanning = sorted((each for each in plan.servers.values() if spans_instances(each.args)), key=meeting)
    for group in (list(members) for _, members in itertools.groupby(spanning, meeting)):
        hosts, leader = [each.machine for each in group], min(group, key=first_rank)
        for setting in address_settings(leader.args, plan.scenario):
            if setting.flag == "data-parallel-rpc-port":
                yield hosts, leader.machine, setting.ports, "the ranks' handshake (--data-parallel-rpc-port)"
        if size_of(leader.args.get("nnodes")) > 1:
            port = size_of(leader.args.get("master-port", _VLLM_MASTER_PORT))
            yield hosts, leader.machine, range(port, port + 1), "the ranks' meeting point (--master-port)"
        for served in group:
            yield hosts, served.machine, _hccl_ports(served), "HCCL"
            yield hosts, served.machine, range(0), "gloo, and vLLM's own sockets. They pick free ports"


def _hccl_ports(served: Served) -> range:
    """Return HCCL's ports on the host. The range is empty if they are not one range."""
    if listed := served.env.get("HCCL_HOST_SOCKET_PORT_RANGE"):
        first, _, last = listed.partition("-")
        return range(int(first), min(int(last), 65535) + 1) if first.isdecimal() and last.isdecimal() else range(0)
    base = size_of(served.env.get("HCCL_IF_BASE_PORT", _HCCL_FIRST))
    return range(base, base + _HCCL_COUNT)
