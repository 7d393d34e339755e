"""This module carries HTTP calls from an instance to the proxy. The driver plays the proxy, and answers them."""

import itertools
from typing import Any

from ascendsim.events import ProxyCalled
from ascendsim.protocol.services import NOT_YET, Wait
from ascendsim.sim.world import SimProcess, World

METASERVER = "http://proxy:9000/v1/metaserver"


class Http:
    """This class holds each HTTP call from an instance to the proxy, until the driver answers it."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._numbers = itertools.count()
        self._callers: dict[int, SimProcess] = {}
        self._statuses: dict[int, int] = {}

    def post(self, process: SimProcess, url: str, body: Any, timeout_ns: int | None) -> Wait[int | str | None]:
        """Return the HTTP status, None on a time-out, or the name of a gap."""
        if url != METASERVER:
            return Wait(lambda: f"an HTTP request to {url}")
        call = next(self._numbers)
        self._callers[call] = process
        self._world.emit(ProxyCalled, instance=process.instance, call=call, body=body)
        return Wait(lambda: self._statuses.pop(call, NOT_YET), timeout_ns)

    def answer(self, call: int, status: int) -> None:
        self._statuses[call], caller = int(status), self._callers.pop(call)
        caller.retry()
        self._world.notify_activity(caller.instance)
