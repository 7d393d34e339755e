"""This module finds what Docker's and Kubernetes' networks would do to the servers. A run does not show that."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ascendsim.findings import Details
from ascendsim.preflight.planning import listeners
from ascendsim.preflight.planning.hosts import first_rank
from ascendsim.preflight.planning.listeners import ANY_ADDRESS, Listener, PortTaken, Unreachable, is_loopback
from ascendsim.preflight.planning.servers import ADDRESS_FLAGS, Served
from ascendsim.preflight.reading.containers import may_serve, not_followed
from ascendsim.preflight.reading.problem import Problem
from ascendsim.preflight.reading.shell.places import NO_NETWORK, Route
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.scenario.cluster import spans_instances, workers_of
from ascendsim.scenario.roles import Role


class ForeignAddress(Details, check="address", code="foreign-address", cause=("setting",)):
    """A server is told to bind its machine's address, but its container has a network of its own."""

    setting: str

    def describe(self) -> str:
        return f"{self.setting} is the address of the machine, which a container with its own network cannot bind"


def problems(
    served: Mapping[str, Served], roles: Mapping[str, Role], services: Sequence[Listener], reading: Reading
) -> Iterator[Problem]:
    """Yield the problems of the servers' containers. `services` are the proxy and the masters."""
    servers = listeners.of_servers(served)
    listening = [*(each for name, each in servers.items() if not roles[name].headless), *services]
    found = [*_published_twice(listening, [*servers.values()], reading), *_without_a_network(served, roles, servers)]
    for each in listening:
        beside = [other for other in listening if (other.machine, other.network) == (each.machine, each.network)]
        found += _without_a_way_in(each)
        found += _held_in_the_pod(each, [*servers.values(), *services], reading)
        found += _misrouted(each, {other.port for other in beside})
    for name, server in served.items():
        found += _foreign_addresses(name, server, reading)
    # The replicas of one template have the same fault.
    yield from {(type(each.details), each.where, each.remedy): each for each in reversed(found)}.values()


class _Claim(NamedTuple):
    """A claim says that a program or a container needs one of the ports `choices` on a machine."""

    owner: str
    where: str
    machine: str | None
    network: str  # A clash within one network is found elsewhere.
    choices: tuple[str, ...]
    address: str
    inside: str = ""


def _claims(listening: Sequence[Listener], servers: Sequence[Listener], reading: Reading) -> Iterator[_Claim]:
    """Yield the ports of the machines that programs bind, and those that containers publish."""
    for each in listening:
        if not each.network and each.port.isdecimal():
            address = "127.0.0.1" if each.bind == "localhost" else each.bind
            yield _Claim(each.name, each.where, each.machine, each.container.pod, (each.port,), address)
    holders = [*listening]
    for command in reading.containers.values():
        container = command.place.container
        is_listed = any(each.container is container for each in listening)
        # The reader of a page or of a list of commands goes on inside a container that has vLLM.
        is_entered = command.script.name.endswith(".md") or (may_serve(command) and not (container and container.pod))
        if container and container.published and command.background and not is_listed and not is_entered:
            holders.append(listeners.of_service(f"the container {container.name}", command, "", "", servers))
    for each in holders:
        machine = each.container.node or each.machine
        network = each.container.pod or each.network
        for port in each.published:
            if port.outside:
                yield _Claim(each.name, each.where, machine, network, port.outside, port.address, port.inside)


def _published_twice(listening: Sequence[Listener], servers: Sequence[Listener], reading: Reading) -> Iterator[Problem]:
    """Find the ports of a machine that are claimed twice. Claims with the fewest choices pick first."""
    taken: dict[tuple[str | None, str], list[_Claim]] = {}
    for claim in sorted(_claims(listening, servers, reading), key=lambda each: len(each.choices)):
        rivals = {
            port: [each for each in taken.get((claim.machine, port), ()) if _clash(each, claim)]
            for port in claim.choices
        }
        if free := next((port for port in claim.choices if not rivals[port]), None):
            taken.setdefault((claim.machine, free), []).append(claim)
        elif claim.machine:
            port = claim.choices[0]
            yield Problem(PortTaken(port, rivals[port][0].owner, claim.owner), claim.where, "Give it another port.")


def _clash(one: _Claim, other: _Claim) -> bool:
    """Return whether two claims on one port conflict, in a way that no other check reports."""
    is_in_the_run = not (one.inside or other.inside)
    if is_in_the_run or (one.network == other.network and one.inside in ("", other.inside)):
        return False
    return one.address == other.address or one.address in ANY_ADDRESS or other.address in ANY_ADDRESS


def _without_a_way_in(each: Listener) -> Iterator[Problem]:
    """Find a container that has no network, or that publishes the listener's port only for UDP."""
    inside = {port.inside for port in each.published}
    if NO_NETWORK in each.container.joined:
        details = Unreachable("a client", f"port {each.port}", each.name, "its container has no network")
        yield Problem(details, each.container.where, "Give the container a network.")
    elif each.network and f"{each.port}/udp" in inside and each.port not in inside:
        details = Unreachable("a client", f"port {each.port}", each.name, "that port is published only for UDP")
        yield Problem(details, each.container.where, "Publish it for TCP.")


def _without_a_network(
    served: Mapping[str, Served], roles: Mapping[str, Role], servers: Mapping[str, Listener]
) -> Iterator[Problem]:
    """Find a hand-off, or a group of ranks, between containers of one machine that have no network in common."""
    contained = [name for name, each in servers.items() if each.network]
    for name, peer in itertools.combinations(contained, 2):
        one, other = servers[name], servers[peer]
        meeting = [[served[each].args.get(flag) for flag in ADDRESS_FLAGS] for each in (name, peer)]
        is_group = any(meeting[0]) and meeting[0] == meeting[1]
        is_pair = {roles[name].stage, roles[peer].stage} == {"prefill", "decode"}
        if (is_pair or is_group) and one.machine == other.machine and one.lacks_a_network_with(other):
            reason = "their containers have no network in common"
            details = Unreachable(peer, "the address that it announces", name, reason)
            yield Problem(details, other.container.where, "Put both into one network.", peer)
            return


def _held_in_the_pod(each: Listener, followed: Sequence[Listener], reading: Reading) -> Iterator[Problem]:
    """Find another container of the pod that declares this port, and whose program we do not know."""
    if not each.container.pod:
        return
    for command in reading.containers.values():
        other = command.place.container
        if not other or other.pod != each.container.pod or any(own.container == other for own in followed):
            continue
        if each.port in (port.inside for port in other.published):
            remedy = "The containers of a pod share its ports. Give one of them another."
            yield Problem(PortTaken(each.port, f"the container {other.name}", each.name), other.where, remedy)


def _misrouted(each: Listener, ports: set[str]) -> Iterator[Problem]:
    """Find Services and probes that miss a pod's listener. `ports` are those of all the listeners of its pod."""
    routes = each.container.routes
    if not each.port.isdecimal():
        return
    own = [route for route in routes if route.target == each.port]
    is_declared = each.port in (port.inside for port in each.published)  # That case is reported for every container.
    if own and is_loopback(each.bind) and not is_declared:
        details = Unreachable(own[0].owner, f"port {each.port}", each.name, f"it listens only on {each.bind}")
        yield Problem(details, each.where, "Let it listen on 0.0.0.0.")

    def misses(route: Route) -> bool:
        return route.target not in ports and not route.is_in_use

    probes = [route for route in routes if route.target and not route.names]
    services = [route for route in routes if route.names]
    wrong = list(filter(misses, probes))
    if services and all(map(misses, services)):
        wrong.append(services[0])
    for route in wrong:
        details = Unreachable(route.owner, f"port {route.target}", each.name, f"it listens on port {each.port}")
        yield Problem(details, route.where, f"Use port {each.port} here, or change --port.")
    if services or not each.server:
        return
    for route in routes:
        if not route.target:
            details = Unreachable(route.owner, f"port {each.port}", each.name, "its selector matches no pod")
            yield Problem(details, route.where, "Give the selector the labels of the pod's template.")


def _foreign_addresses(name: str, served: Served, reading: Reading) -> Iterator[Problem]:
    """Find settings that make a server bind its machine's address in a network that lacks it."""
    container, args = served.place.container, served.args
    if container is None:
        return
    foreign = {container.node_address, *(served.place.names if container.network else ())} - {""}
    has_peers = "kv-transfer-config" in args or spans_instances(args)
    if container.pod:
        remedy = "Use status.podIP, or set `hostNetwork: true`."
    else:
        remedy = "Give the container its host's network."
    bound_flags = ["host"]
    if not first_rank(served):  # Only the first rank binds the group's addresses. The others connect to them.
        bound_flags += ADDRESS_FLAGS
    for flag in bound_flags:
        if args.get(flag) in foreign:
            yield Problem(ForeignAddress(f"--{flag}"), served.where(flag), remedy, name)
    if served.env.get("VLLM_HOST_IP") in foreign:
        where = served.where("", "VLLM_HOST_IP")
        if has_peers:
            yield Problem(ForeignAddress("VLLM_HOST_IP"), where, remedy, name)
        else:  # Some releases use it for a server on its own, and others do not.
            not_followed("a VLLM_HOST_IP that the container's network lacks", remedy, where, reading)
    if container.pod and served.env.get("HCCL_IF_IP") in foreign and (has_peers or workers_of(args) > 1):
        yield Problem(ForeignAddress("HCCL_IF_IP"), served.where("", "HCCL_IF_IP"), remedy, name)
