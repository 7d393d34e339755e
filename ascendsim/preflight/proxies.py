"""What a proxy's command says: its order, and which servers it takes for prefill and for decode."""

import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ascendsim.preflight.hosts import is_address
from ascendsim.preflight.launches import options_of
from ascendsim.preflight.servers import Served
from ascendsim.shell.state import Command
from ascendsim.shell.unknowns import plain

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
        """The stage, the host and the port of each."""
        options = options_of(self.command)
        for stage, word in (("prefill", "prefiller"), ("decode", "decoder")):
            hosts, ports = (options.get(f"{word}-{key}s") or options.get(f"{word}-{key}") for key in ("host", "port"))
            for host, port in itertools.zip_longest(hosts or ["localhost"], ports or (), fillvalue=""):
                yield from [(stage, host, plain(port))] * bool(ports)


def serving(host: str, port: str, servers: Mapping[str, Served]) -> list[str]:
    """The servers that may be at that address."""
    return [
        name
        for name, served in servers.items()
        if str(served.args.get("port", 8000)) == port
        and (not is_address(host) or host in (*_LOCAL, *addresses(served)))
    ]


def addresses(served: Served) -> set[str]:
    return {served.env["VLLM_HOST_IP"], served.env.get("HCCL_IF_IP", ""), str(served.args.get("host"))}
