"""The proxy and the pool's master do not run. This module works out whether they and the servers reach each other."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ascendsim.findings import Details
from ascendsim.preflight.planning.hosts import STAND_IN_PREFIX, is_address, own_names, stated_address
from ascendsim.preflight.planning.servers import Served
from ascendsim.preflight.reading.launches import Server, options_of
from ascendsim.preflight.reading.problem import Problem
from ascendsim.preflight.reading.shell.places import DEFAULT_BRIDGE, NO_NETWORK, Container, Published
from ascendsim.preflight.reading.shell.state import Command
from ascendsim.preflight.reading.shell.unknowns import plain

ANY_ADDRESS = ("", "0.0.0.0", "::")
_IP = re.compile(r"\d+(\.\d+){3}")
_NO_CONTAINER = Container("", "")
_MASTER_PORT = "50051"  # This is Mooncake's default.


class Unreachable(Details, check="address", code="unreachable", cause=("caller", "owner")):
    """A client, a server or the proxy cannot connect to an address that it needs."""

    caller: str
    address: str
    owner: str
    reason: str

    def describe(self) -> str:
        return f"{self.caller} cannot reach {self.owner} at {self.address}, because {self.reason}"


class NoMaster(Details, check="address", code="no-master"):
    """A pool's config names an address at which the scripts start no master."""

    address: str

    def describe(self) -> str:
        return f"the pool's config names the master {self.address}, but the scripts start none there"


class PortTaken(Details, check="address", code="port-taken", cause=("owner", "other")):
    """Two programs or containers need the same port."""

    port: str
    owner: str
    other: str

    def describe(self) -> str:
        return f"{self.other} needs port {self.port} of its host, which {self.owner} already has"


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")


def _is_stated(name: str) -> bool:
    return is_address(name) and not name.startswith(STAND_IN_PREFIX)


@dataclass(frozen=True)
class Listener:
    """A listener is a program that accepts connections on a port: a server, the proxy or a pool's master."""

    name: str
    where: str  # This line sets the address that it binds.
    machine: str | None  # The scripts may not say.
    network: str
    names: frozenset[str]  # These lead to its own network.
    machine_names: frozenset[str]
    container: Container  # It is empty for a listener on the machine itself.
    bind: str
    port: str
    server: Server | None = None  # A proxy and a master have none.

    @property
    def published(self) -> tuple[Published, ...]:
        return self.container.published

    @property
    def outside_ports(self) -> list[str]:
        """Return the ports of its machine that may lead to it."""
        if not self.network:
            return [self.port]
        return [port for each in self.published if each.inside == self.port for port in each.outside]

    def is_apart_from(self, other: "Listener") -> bool:
        """Return whether the scripts put the two on different machines. Two scripts that name none may share one."""
        is_named = all(any(map(_is_stated, each.machine_names)) for each in (self, other))
        return bool(is_named and self.machine and other.machine and self.machine != other.machine)

    def is_named(self, host: str) -> bool:
        return any(host == name or host.startswith(f"{name}.") for name in self.names if name)

    def may_be_at(self, host: str, port: str) -> bool:
        is_anywhere = not is_address(host) or is_loopback(host) or host in ANY_ADDRESS
        is_inside = is_anywhere or self.is_named(host)
        is_outside = is_anywhere or host in self.machine_names
        if (is_inside and port == self.port) or (is_outside and port in self.outside_ports):
            return True
        routes = [each for each in self.container.routes if each.target == self.port]
        return any(host in each.names and port == each.port for each in routes)

    def lacks_a_network_with(self, other: "Listener") -> bool:
        """Return whether the two are containers between which Docker carries no packet."""
        own, theirs = self.container.joined, other.container.joined
        if self.network == other.network:
            return False
        return NO_NETWORK in own | theirs or bool(own and theirs and own.isdisjoint(theirs))

    def _docker_obstacle(self, caller: "Listener", host: str, port: str) -> tuple[str, str] | None:
        """Return why Docker's networks keep the caller from this container, and a remedy."""
        if not self.network or self.network == caller.network or host in caller.container.linked:
            return None
        if host in self.machine_names or not self.is_named(host):
            addresses = [each.address for each in self.published if port in each.outside and each.inside == self.port]
            wanted = "127.0.0.1" if host in ("localhost", *ANY_ADDRESS) else host
            is_comparable = _IP.fullmatch(wanted) or all(map(is_loopback, addresses))
            if addresses and is_comparable and not {*addresses} & {wanted, *ANY_ADDRESS}:
                return f"that port is published only on {addresses[0]}", "Publish it without an address."
            return None
        if self.lacks_a_network_with(caller):
            return "their containers have no network in common", "Put both into one network."
        if _IP.fullmatch(host) or (caller.network and not caller.container.joined):
            return None
        if not caller.network:
            return "Docker knows that name only inside the container's networks", "Use a port that it publishes."
        if self.container.joined & caller.container.joined == {DEFAULT_BRIDGE}:
            return "Docker's default network resolves no names", "Put both into a network of their own."
        return None

    def obstacle(self, caller: "Listener", host: str, port: str) -> Problem | None:
        """Return what keeps the caller from this listener, although the address may be meant for it."""
        is_local = is_loopback(host) or host in ANY_ADDRESS
        is_apart = self.is_apart_from(caller)
        is_beside = not is_apart and self.network == caller.network
        if not is_address(host):
            return None
        if is_local and not is_beside and (is_apart or caller.network or port not in self.outside_ports):
            reason, where = f"{host} is the caller's own host or container", caller.where
            remedy = f"Use an address of {self.name}'s host, or a port that its container publishes."
        elif is_loopback(self.bind) and not (is_local and is_beside):
            reason, where, remedy = f"it listens only on {self.bind}", self.where, "Let it listen on 0.0.0.0."
        elif is_local and is_beside and self.bind not in ANY_ADDRESS and not is_loopback(self.bind):
            reason, where, remedy = (
                f"it listens only on {self.bind}",
                caller.where,
                f"Use {self.bind} instead of {host}.",
            )
        elif found := self._docker_obstacle(caller, host, port):
            (reason, remedy), where = found, self.container.where
        else:
            return None
        return Problem(Unreachable(caller.name, f"{host}:{port}", self.name, reason), where, remedy)


def of_servers(servers: Mapping[str, Served]) -> dict[str, Listener]:
    found = {}
    for name, served in servers.items():
        bind, place = str(served.args.get("host", "")), served.place
        beside = [each for each in servers.values() if each.machine == served.machine]
        names = {
            *own_names(place),
            served.env["VLLM_HOST_IP"],
            *([] if bind in ANY_ADDRESS or is_loopback(bind) else [bind]),
        }
        machine_names = {*place.names, *(each.env.get("HCCL_IF_IP", "") for each in beside)} - {""}
        machine_names |= {each.env["VLLM_HOST_IP"] for each in beside if not each.place.network}
        own = frozenset(names if place.network else names | machine_names)
        found[name] = Listener(
            name,
            served.where("host"),
            served.machine,
            place.network,
            own,
            frozenset(machine_names),
            place.container or _NO_CONTAINER,
            bind,
            served.port,
            served.server,
        )
    return found


def of_service(name: str, command: Command, bind: str, port: str, servers: Collection[Listener]) -> Listener:
    """Return the listener of a proxy or a master. Its machine is the one with its address, or else its script's."""
    place = command.place
    stated = {text for text in (bind, stated_address(command.env), *place.names) if is_address(text)} - {*ANY_ADDRESS}
    stated = {text for text in stated if not is_loopback(text)}
    beside = [each for each in servers if stated & each.machine_names]
    if not stated and not command.script.name.endswith(".md"):
        beside = [
            each
            for each in servers
            if each.server
            and command.script.name in (each.server.origin, each.server.command.script.name)
            and each.server.command.place.machine == place.machine
        ]
    is_certain = len({each.machine for each in beside}) == 1
    machine = beside[0].machine if is_certain else place.machine or None
    machine_names = frozenset(stated).union(beside[0].machine_names if is_certain else ())
    names = frozenset(own_names(place)) if place.network else machine_names
    container = place.container or _NO_CONTAINER
    return Listener(name, command.where, machine, place.network, names, machine_names, container, bind, port)


def of_master(command: Command, servers: Collection[Listener]) -> Listener:
    words = [
        "-" + word if word[:1] == "-" != word[1:2] else word for word in command.words
    ]  # gflags takes one dash too.
    flags = {name: "".join(values[:1]) for name, values in options_of(replace(command, words=words)).items()}
    port = plain(
        flags.get("rpc-port", "").lstrip("0") or flags.get("port") or ("" if "config-path" in flags else _MASTER_PORT)
    )
    return of_service("mooncake_master", command, flags.get("rpc-address", ""), port, servers)


def unreachable(caller: Listener, host: str, port: str, candidates: Sequence[Listener]) -> Problem | None:
    obstacles = [each.obstacle(caller, host, port) for each in candidates]
    return obstacles[0] if obstacles and all(obstacles) else None


def master_problem(
    caller: Listener, address: str, masters: Sequence[Listener], known: frozenset[str]
) -> Problem | None:
    """Return why an instance finds no master. An address outside the scripts' hosts may have a master of its own."""
    host, _, port = address.rpartition(":")
    if not masters or not port.isdecimal() or not all(each.port.isdecimal() for each in masters):
        return None
    if candidates := [each for each in masters if each.may_be_at(host if each.machine else "", port)]:
        return unreachable(caller, host, port, candidates)
    if (
        is_loopback(host)
        or host in known.union(caller.container.services, *(each.names for each in masters))
        or not all(each.machine for each in masters)
    ):
        remedy = f"Start it on that host with --port {port}, or change master_server_address in the pool's config."
        return Problem(NoMaster(address), masters[0].where, remedy, caller.name)
    return None


def taken_ports(listeners: Sequence[Listener]) -> Iterator[Problem]:
    """Find the clashes within one network that a run does not show. Those are the ones of a master."""
    owners: dict[tuple[str, str, str], Listener] = {}
    for each in listeners:
        if each.machine and each.port.isdecimal():
            owner = owners.setdefault((each.machine, each.network, each.port), each)
            if owner is not each and "mooncake_master" in (owner.name, each.name):
                yield Problem(PortTaken(each.port, owner.name, each.name), each.where, "Give it another port.")
