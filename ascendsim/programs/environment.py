"""A program has its user's environment. This module finds the fork server whose import has read the same values."""

import re
from collections.abc import Mapping
from dataclasses import replace

from ascendsim.launch.setup import Setup
from ascendsim.protocol.commands import Server
from ascendsim.scenario.cluster import DEVICES
from ascendsim.scenario.set_aside import part_needing
from ascendsim.sim.processes.fork_server import ForkServer, ServerKey
from ascendsim.sim.processes.servers import ServerPool, default_order, environment

HOST, HOST_ADDRESS = "node0", "198.18.0.1"
# These say where a process runs, and choose none of the target's code.
_OF_THE_PLACE = re.compile(rf"{DEVICES}|VLLM_HOST_IP|VLLM_DP_.*|(LOCAL_)?RANK|HOME|PATH|TMPDIR|XDG_.*|(NO|FORCE)_COLOR")


class Environments:
    """This class gives each process of one simulation its environment and its fork server."""

    def __init__(self, setup: Setup, servers: ServerPool, folder: str) -> None:
        self._setup, self._servers = setup, servers
        key = ServerKey.of(setup.target, setup.device.generation, coverage=setup.watch.coverage)
        self._order = replace(default_order(setup.target), key=key)
        self._private = {
            "TMPDIR": f"{folder}/tmp",
            "XDG_CACHE_HOME": f"{folder}/cache",
            "XDG_CONFIG_HOME": f"{folder}/config",
        }
        self._last: ForkServer | None = None

    def of_a_process(self, given: Mapping[str, str]) -> tuple[dict[str, str], ForkServer]:
        """Return the environment with our own variables. The home folder stays, but the target's caches move."""
        kept = {name: value for name, value in given.items() if not part_needing(name)}
        home = {"HOME": kept["HOME"]} if "HOME" in kept else {}
        env = environment({"VLLM_HOST_IP": HOST_ADDRESS, **kept}) | home | self._private
        return env, self._server({name: value for name, value in kept.items() if not _OF_THE_PLACE.fullmatch(name)})

    def _server(self, env: dict[str, str]) -> ForkServer:
        """Only a server knows which variables its import has read. So the first one is chosen by a guess."""
        switches = {name: value for name, value in env.items() if name.startswith("VLLM_")}
        if self._last:
            switches = self._last.ask(Server.switches, env)
        while True:
            order = replace(self._order, env=environment({**self._order.env, **switches}))
            self._last = self._servers.server(order)
            if (read := self._last.ask(Server.switches, env)).items() <= switches.items():
                return self._last
            switches |= read
