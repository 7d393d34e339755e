"""This backend carries the calls of real clients to the simulated API servers, and their answers back."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

from ascendsim.interfaces import Launch
from ascendsim.launch.setup import Setup
from ascendsim.live.door import Call
from ascendsim.protocol.messages import HttpRequest
from ascendsim.protocol.request_ids import PROXY
from ascendsim.protocol.services import ConnectionKey
from ascendsim.sim.network.web import Reader
from ascendsim.sim.own_clients import OwnClients
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.sim.turns import Process
from ascendsim.sim.web_backend import WebBackend
from ascendsim.sim.world import SimProcess

_TO_ONE_INSTANCE = re.compile(rb"/instances/([^/]+)(/.*)")


class LiveBackend(WebBackend):
    """Completions go to the proxy, or to the instances in turn. Any other call goes to the first that decodes."""

    def __init__(self, setup: Setup, servers: ServerPool, on_prompt: Callable[[int, Sequence[int], int], None]) -> None:
        super().__init__(setup, servers)
        self._on_prompt = on_prompt
        self._calls: dict[ConnectionKey, Call] = {}
        instances = setup.scenario.instances
        self._servers_of_http = [
            name for name, role in self._roles.items() if not (role.headless or instances[name].configure_only)
        ]
        self._decoders = [name for name in self._servers_of_http if self._roles[name].stage in ("decode", "all")]
        self._entrances = itertools.cycle([PROXY] if setup.proxy_script else self._decoders or self._servers_of_http)

    def start(self, launches: Sequence[Launch]) -> None:
        super().start(launches)
        self.clients = OwnClients(self._coordinator, lambda name: self._roles[name].stage, self._on_prompt)
        self._coordinator.services["Requests"] = self.clients

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    def pass_on(self, call: Call) -> None:
        instance, target = self._route(call.target)
        key = 0, next(self._numbers)
        self._calls[key] = call
        self.send(instance, key, call.method, target, call.headers, call.content)

    def _route(self, target: bytes) -> tuple[str, bytes]:
        named = _TO_ONE_INSTANCE.fullmatch(target)
        if named and (name := named[1].decode(errors="replace")) in self._servers_of_http:
            return name, named[2]
        path = target.partition(b"?")[0]
        if path.endswith(b"completions"):
            return next(self._entrances), target
        down = [name for name in self._servers_of_http if path == b"/health" and not self._coordinator.living(name)]
        return (down or self._decoders or self._servers_of_http)[0], target

    def hang_up(self, call: Call | None = None) -> None:
        """Close the simulated connection of one call, or of all."""
        for key in [key for key, each in self._calls.items() if call in (None, each)]:
            self._calls.pop(key).answer("reset")
            self._web.hang_up(key)

    def _deliver(self, receiver: SimProcess, key: ConnectionKey, *message: Any) -> None:
        if isinstance(receiver, Process):
            super()._deliver(receiver, key, *message)
        elif key in self._calls:
            self._calls[key].answer(*message)

    def _watch(self, server: SimProcess, request: HttpRequest) -> tuple[HttpRequest, Reader | None]:
        return request, None  # The frontends themselves report their legs.
