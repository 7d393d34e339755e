"""This module reads a proxy's command: its order, and which servers it uses for prefill and for decode."""

import itertools
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ascendsim.findings import Details
from ascendsim.preflight.planning import listeners
from ascendsim.preflight.planning.listeners import Listener
from ascendsim.preflight.planning.servers import Served
from ascendsim.preflight.reading.launches import options_of
from ascendsim.preflight.reading.problem import Problem
from ascendsim.preflight.reading.shell.state import Command
from ascendsim.preflight.reading.shell.unknowns import is_unknown, plain


@dataclass(frozen=True)
class Proxy:
    """This is the command that starts the proxy in front of the servers. We read it, but do not run it."""

    command: Command

    @property
    def order(self) -> str:
        """Return which side the proxy calls first. The name of its script tells that."""
        name = os.path.basename(self.command.words[0])
        if "layerwise" in name:
            return "decode-first"
        if "epd" in name:
            return "auto"
        return "prefill-first"

    def listener(self, servers: Collection[Listener]) -> Listener:
        options = options_of(self.command)
        host = (options.get("host") or ["localhost"])[0]
        port = plain((options.get("port") or [""])[0])
        return listeners.of_service("the proxy", self.command, host, port, servers)

    def peers(self) -> Iterator[tuple[str, str, str]]:
        """Yield the stage, the host and the port of each server that the proxy lists."""
        options = options_of(self.command)
        for stage, word in (("prefill", "prefiller"), ("decode", "decoder")):
            hosts = options.get(f"{word}-hosts") or options.get(f"{word}-host")
            ports = options.get(f"{word}-ports") or options.get(f"{word}-port")
            if not ports:
                continue
            hosts = hosts or ["localhost"]
            shorter = hosts if len(hosts) < len(ports) else ports
            if len(hosts) != len(ports) and any(map(is_unknown, shorter)):
                continue  # An unknown value may stand for several words.
            for host, port in itertools.zip_longest(hosts, ports, fillvalue=""):
                yield stage, host, plain(port)


def serving(host: str, port: str, servers: Mapping[str, Served]) -> list[str]:
    """Return the servers that may be at that address."""
    return [name for name, each in listeners.of_servers(servers).items() if each.may_be_at(host, port)]


class ProxyListsDiffer(Details, check="address", code="proxy-lists-differ", cause=("stage",)):
    """The proxy is given more hosts than ports for one stage, or more ports than hosts."""

    stage: str

    def describe(self) -> str:
        return f"the proxy's lists of {self.stage} hosts and ports differ in length"


class ProxyNoServer(Details, check="address", code="proxy-no-server", cause=("stage",)):
    """The proxy lists an address at which no server listens."""

    stage: str
    host: str
    port: str

    def describe(self) -> str:
        return f"the proxy connects to {self.host}:{self.port} for {self.stage}, but no server has that port"


class ProxyPortClash(Details, check="address", code="proxy-port-clash", cause=("owner",)):
    """The proxy binds a port that a server already has."""

    port: str
    owner: str

    def describe(self) -> str:
        return f"the proxy binds port {self.port}, which {self.owner} already has"


def proxy_problems(proxy: Proxy, others: Collection[Listener], stages: Collection[str]) -> list[Problem]:
    """Compare the proxy's addresses with the servers', since the proxy does not run."""
    problems: list[Problem | None] = []
    own = proxy.listener(others)
    where = proxy.command.where
    known = {name for each in others for name in each.names | each.machine_names} | {*own.container.services}
    for stage, host, port in proxy.peers():
        candidates = [each for each in others if each.may_be_at(host, port)]
        is_known = host in known or (listeners.is_loopback(host) and own.machine)
        if not (host and port):
            problems.append(Problem(ProxyListsDiffer(stage), where, "Give each port its host."))
        elif port.isdecimal() and is_known and stage in stages and not candidates:
            remedy = "Use a server's --port, or the port of its container or its Service that leads there."
            problems.append(Problem(ProxyNoServer(stage, host, port), where, remedy))
        problems.append(listeners.unreachable(own, host, port, candidates))
    for each in others:
        if (each.machine, each.network, each.port) == (own.machine, own.network, own.port):
            problems.append(Problem(ProxyPortClash(own.port, each.name), where, "Give the proxy another --port."))
    return list(dict.fromkeys(filter(None, problems)))
