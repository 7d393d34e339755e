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
    """This list collects, from a run's events, the ranges from which Mooncake picks its ports."""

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


# Each item has the hosts that connect, the host that listens, its ports, and their purpose.
Wanted = Iterator[tuple[Sequence[str], str, range, str]]


def _spans(ports: set[int]) -> str:
    """Return the ports in the form 8000, 8002-8005. An empty set means any port."""
    runs: list[list[int]] = []
    for port in sorted(ports):
        if runs and runs[-1][-1] == port - 1:
            runs[-1].append(port)
        else:
            runs.append([port])
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(texts) or "any"


def _one_port(port: str | int) -> range:
    return range(int(port), int(port) + 1)


def _of_servers(plan: Plan) -> Wanted:
    """List the ports of the proxy, the API servers, the connectors and the KV events."""
    roles = roles_of(plan.scenario)
    listeners = of_servers(plan.servers)
    caller = _CLIENTS
    if plan.proxy:
        proxy = plan.proxy.listener(listeners.values())
        caller = proxy.machine or "the proxy's host"
        callers = [_CLIENTS, *(each.machine for name, each in plan.servers.items() if roles[name].decode_first)]
        if not is_loopback(proxy.bind):
            for port in filter(str.isdecimal, proxy.outside_ports):
                yield callers, caller, _one_port(port), "HTTP, to the proxy"
    for name, served in plan.servers.items():
        if not roles[name].headless:
            for port in filter(str.isdecimal, listeners[name].outside_ports):
                yield [caller], served.machine, _one_port(port), "HTTP, to the API server"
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
        for address in addresses:
            host, _, port = address.rpartition(":")
            if plan.servers[name].files and port.isdecimal() and not is_loopback(host):
                yield users, host, _one_port(port), "the pool's master"


def _of_groups(plan: Plan) -> Wanted:
    """List the ports between the ranks of one engine, or of one data-parallel group."""

    def meeting(served: Served) -> str:
        flags = ("data-parallel-address", "data-parallel-rpc-port", "master-addr")
        return str([served.args.get(flag) for flag in flags])

    spanning = sorted((each for each in plan.servers.values() if spans_instances(each.args)), key=meeting)
    for _, members in itertools.groupby(spanning, meeting):
        group = list(members)
        hosts = [each.machine for each in group]
        leader = min(group, key=first_rank)
        for setting in address_settings(leader.args, plan.scenario):
            if setting.flag == "data-parallel-rpc-port":
                yield hosts, leader.machine, setting.ports, "the ranks' handshake (--data-parallel-rpc-port)"
        if size_of(leader.args.get("nnodes")) > 1:
            port = size_of(leader.args.get("master-port", _VLLM_MASTER_PORT))
            yield hosts, leader.machine, _one_port(port), "the ranks' meeting point (--master-port)"
        for served in group:
            yield hosts, served.machine, _hccl_ports(served), "HCCL"
            yield hosts, served.machine, range(0), "gloo, and vLLM's own sockets. They pick free ports"


def _hccl_ports(served: Served) -> range:
    """Return HCCL's ports on the host. The range is empty if they are not one range."""
    if listed := served.env.get("HCCL_HOST_SOCKET_PORT_RANGE"):
        first, _, last = listed.partition("-")
        if not (first.isdecimal() and last.isdecimal()):
            return range(0)
        return range(int(first), min(int(last), 65535) + 1)
    base = size_of(served.env.get("HCCL_IF_BASE_PORT", _HCCL_FIRST))
    return range(base, base + _HCCL_COUNT)
