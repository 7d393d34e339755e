"""This module collects the findings that come from the scripts themselves, and not from the run."""

import itertools
from collections.abc import Iterator, Mapping

from ascendsim.preflight import mismatches, networks
from ascendsim.preflight.api_keys import api_key_problems
from ascendsim.preflight.dtypes import dtype_problems
from ascendsim.preflight.planning import listeners
from ascendsim.preflight.planning.building import Plan
from ascendsim.preflight.planning.listeners import Listener, Unreachable
from ascendsim.preflight.planning.proxies import ProxyNoServer, proxy_problems, serving
from ascendsim.preflight.reading.problem import Problem
from ascendsim.report.report import Report
from ascendsim.scenario.roles import Role, roles_of


def problems_of(plan: Plan, report: Report) -> Iterator[Problem]:
    yield from plan.reading.problems
    roles = roles_of(plan.scenario)
    servers = listeners.of_servers(plan.servers)
    masters = [listeners.of_master(command, servers.values()) for command in plan.masters]
    services = list(masters)
    if plan.proxy:
        services.append(plan.proxy.listener(servers.values()))
    everyone = [*servers.values(), *services]
    yield from _with_proxy(plan, roles, servers)
    yield from _with_masters(plan, report, servers, masters)
    api_servers = [each for name, each in servers.items() if not roles[name].headless]
    yield from listeners.taken_ports([*api_servers, *services])
    yield from networks.problems(plan.servers, roles, services, plan.reading)
    yield from _published_on_loopback(everyone)
    yield from itertools.islice(_across_bridges(plan, roles, servers), 1)
    yield from mismatches.between_peers(plan.servers, roles, report.capacity, plan.reading)
    if plan.proxy:
        yield from mismatches.with_proxy(plan.proxy, plan.servers)
    yield from dtype_problems(plan)
    yield from api_key_problems(plan.servers, roles, plan.proxy)
    for name, served in plan.servers.items():
        beside = [each for each in everyone if (each.machine, each.network) == (served.machine, served.place.network)]
        yield from mismatches.with_container(name, served, {each.port for each in beside}, plan.reading)


def _with_proxy(plan: Plan, roles: Mapping[str, Role], servers: Mapping[str, Listener]) -> Iterator[Problem]:
    """Find the addresses of the proxy that do not fit the servers."""
    if not plan.proxy:
        return
    stages = {role.stage for role in roles.values()}
    for problem in proxy_problems(plan.proxy, servers.values(), stages):
        if isinstance(problem.details, ProxyNoServer) and _may_be_repeated(plan, problem.details.stage):
            plan.reading.unchecked[f"the further {problem.details.stage} servers that the page's proxy lists"] = None
        else:
            yield problem


def _published_on_loopback(everyone: list[Listener]) -> Iterator[Problem]:
    """Find the listeners whose container publishes their port, although they accept no connection from outside it."""
    for each in everyone:
        if listeners.is_loopback(each.bind) and each.port in (port.inside for port in each.published):
            reason = f"it listens only on {each.bind} of its container"
            details = Unreachable("a client", f"port {each.port}", each.name, reason)
            yield Problem(details, each.where, "Let it listen on 0.0.0.0.")


def _with_masters(
    plan: Plan, report: Report, servers: Mapping[str, Listener], masters: list[Listener]
) -> Iterator[Problem]:
    """Find the servers that cannot reach the pool's master that their config names."""
    known = frozenset[str]().union(*(each.names | each.machine_names for each in servers.values()))
    found: dict[tuple[str, str], Problem] = {}
    for name, addresses in report.pools.items():
        if name not in servers or not plan.servers[name].files:  # Without a config file, the address is our default.
            continue
        for address in addresses:
            if not masters:
                plan.reading.unchecked[f"whether the pool's master at {address} runs"] = None
            elif problem := listeners.master_problem(servers[name], address, masters, known):
                found.setdefault((address, problem.where), problem)
    yield from found.values()


def _across_bridges(plan: Plan, roles: Mapping[str, Role], servers: Mapping[str, Listener]) -> Iterator[Problem]:
    """Find a hand-off between machines in which one side has a container's own network."""
    for (name, served), (peer, other) in itertools.permutations(plan.servers.items(), 2):
        is_pair = {roles[name].stage, roles[peer].stage} == {"prefill", "decode"}
        if is_pair and served.place.container and served.place.network and served.machine != other.machine:
            if not servers[name].is_apart_from(servers[peer]):
                text = f"the hand-off between hosts, for which the container of {name} needs its host's network"
                plan.reading.unchecked[text] = None
                continue
            reason = "that address is in its container's own network, and the two are on different hosts"
            details = Unreachable(peer, "the address that its connector announces", name, reason)
            remedy = "Give the container its host's network."
            yield Problem(details, served.place.container.where, remedy, name)


def _may_be_repeated(plan: Plan, stage: str) -> bool:
    """Return whether a page's proxy lists each server of the stage. The text may then say to start more like them."""
    assert plan.proxy is not None
    listed = {name for _, host, port in plan.proxy.peers() for name in serving(host, port, plan.servers)}
    own = [name for name, role in roles_of(plan.scenario).items() if role.stage == stage and not role.headless]
    return all(name in listed and plan.servers[name].server.origin.endswith(".md") for name in own)
