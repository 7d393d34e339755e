"""Lets the ranks of a group wait for each other and exchange values."""

from collections.abc import Generator, Hashable
from typing import Any

import simpy

from ascendsim.sim.world import Party, World


class Collectives:
    def __init__(self, world: World) -> None:
        self._world = world
        self._open: dict[Hashable, tuple[dict[int, Any], simpy.Event]] = {}

    def all_gather(self, party: Party, call: Hashable, rank: int, size: int, value: Any) -> Generator[Any, Any, Any]:
        key = party.instance, call
        values, complete = self._open.setdefault(key, ({}, self._world.env.event()))
        values[rank] = value
        if len(values) == size:
            del self._open[key]
            complete.succeed()
        yield complete
        return [values[rank] for rank in sorted(values)]
