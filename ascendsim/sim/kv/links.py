"""The transfers on a device's link share its bandwidth equally."""

import math
from collections.abc import Generator
from typing import Any

from ascendsim.sim.world import World


class Link:
    """This models the network link of one device. Transfers that overlap in time slow each other down."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._users = 0
        self._changed = world.env.event()

    def carry(self, alone_ns: int) -> Generator[Any, Any, None]:
        """Wait until a transfer is through. `alone_ns` is how long it would take with the link to itself."""
        left_ns = float(alone_ns)
        self._change(1)
        while left_ns >= 1:
            users, since_ns = self._users, self._world.now_ns
            yield self._world.env.timeout(math.ceil(left_ns * users)) | self._changed
            left_ns -= (self._world.now_ns - since_ns) / users
        self._change(-1)

    def _change(self, users: int) -> None:
        """Add to the number of transfers on the link, and wake them so that each works out its new speed."""
        self._users += users
        changed, self._changed = self._changed, self._world.env.event()
        changed.succeed()
