"""This module reads a proxy's command: its order, and which servers it uses for prefill and for decode."""

import itertools
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ascendsim.findings import Details
from ascendsim.preflight.hosts import is_address
from ascendsim.preflight.launches import options_of
from ascendsim.preflight.servers import Served
from ascendsim.preflight.shell.state import Command
from ascendsim.preflight.shell.unknowns import is_unknown, plain

_LOCAL = ("localhost", "127.0.0.1", "0.0.0.0")


@dataclass(frozen=True)
class Proxy:
    command: Command

    @property
    def order(self) -> str:
        name = os.path.basename(self.command.words[0])
        return "decode-first" if "layerwise" in name else "auto" if "epd" in name else "prefill-first"

    @property
    def port(self) -> tuple[str, str]:
        options = options_of(self.command)
        return (options.get("host") or ["localhost"])[0], plain((options.get("port") or [""])[0])

    def peers(self) -> Iterator[tuple[str, str, str]]:
        """Yield the stage, the host and the port of each server that the proxy lists."""
        options = options_of(self.command)
        for stage, word in (("prefill", "prefiller"), ("decode", "decoder")):
            hosts, ports = (options.get(f"{word}-{key}s") or options.get(f"{word}-{key}") for key in ("host", "port"))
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
    return [
        name
        for name, served in servers.items()
        if str(served.args.get("port", 8000)) == port
        and (not is_address(host) or host in (*_LOCAL, *addresses(served)))
    ]


def addresses(served: Served) -> set[str]:
    return {served.env["VLLM_HOST_IP"], served.env.get("HCCL_IF_IP", ""), str(served.args.get("host"))}


class ProxyListsDiffer(Details, check="address", code="proxy-lists-differ", cause=("stage",)):
    stage: str

    def describe(self) -> str:
        return f"the proxy's lists of {self.stage} hosts and ports differ in length"


class ProxyNoServer(Details, check="address", code="proxy-no-server", cause=("stage",)):
    stage: str
    host: str
    port: str

    def describe(self) -> str:
        return f"the proxy connects to {self.host}:{self.port} for {self.stage}, but no server has that port"


class ProxyPortClash(Details, check="address", code="proxy-port-clash", cause=("owner",)):
    port: str
    owner: str

    def describe(self) -> str:
        return f"the proxy binds port {self.port}, which {self.owner} already has"


def proxy_problems(proxy: Proxy, servers: Mapping[str, Served], stages: Collection[str]) -> dict[Details, str]:
    """Compare the proxy's addresses with the servers', since the proxy does not run. Each problem has its remedy."""
    problems: dict[Details, str] = {}
    known = {address for served in servers.values() for address in addresses(served)} - {"0.0.0.0"}
    for stage, host, port in proxy.peers():
        if not (host and port):
            problems[ProxyListsDiffer(stage)] = "Give each port its host."
        elif port.isdecimal() and host in known and stage in stages and not serving(host, port, servers):
            problems[ProxyNoServer(stage, host, port)] = "Use a server's --port."
    host, port = proxy.port
    for name in serving(host, port, servers):
        if servers[name].server.command.script is proxy.command.script or (is_address(host) and host in known):
            problems[ProxyPortClash(port, name)] = "Give the proxy another --port."
    return problems
