"""This module lets the ranks of a group wait for each other and exchange values. A group may span instances."""

from collections import defaultdict, deque
from collections.abc import Generator, Hashable, Iterable
from typing import Any

import simpy

from ascendsim.protocol.services import NOT_YET, Wait
from ascendsim.sim.world import SimProcess, World


def _is_of(key: Hashable, rendezvous: Hashable) -> bool:
    """Return whether a key begins with the name of a meeting point, at any depth."""
    return key == rendezvous or (isinstance(key, tuple) and _is_of(key[0], rendezvous))


class Collectives:
    """This is the coordinator's side of `services.Groups`."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._open: dict[Hashable, tuple[dict[int, Any], simpy.Event]] = {}
        self._mail: dict[Hashable, deque[Any]] = defaultdict(deque)
        self._readers: dict[Hashable, SimProcess] = {}
        self._values: dict[Hashable, bytes] = {}
        self._getters: dict[SimProcess, None] = {}
        self._members: dict[Hashable, dict[str, None]] = defaultdict(dict)

    def join(self, process: SimProcess, rendezvous: Hashable) -> None:
        self._members[rendezvous][process.instance] = None

    def partners(self, instance: str) -> list[str]:
        return [other for members in self._members.values() if instance in members for other in members]

    def leave(self, instance: str) -> None:
        """Forget what an instance that has ended was waiting for, because a later one may meet at the same address."""
        for rendezvous, members in list(self._members.items()):
            if members.pop(instance, True) is None and not members:
                del self._members[rendezvous]
                for table in (self._open, self._mail, self._values):
                    for key in [key for key in table if _is_of(key, rendezvous)]:
                        del table[key]

    def all_gather(
        self, process: SimProcess, call: Hashable, rank: int, size: int, value: Any
    ) -> Generator[Any, Any, Any]:
        values, complete = self._open.setdefault(call, ({}, self._world.env.event()))
        values[rank] = value
        if len(values) == size:
            del self._open[call]
            complete.succeed()
        yield complete
        return [values[rank] for rank in sorted(values)]

    def send(self, process: SimProcess, boxes: Iterable[Hashable], value: Any) -> None:
        for box in boxes:
            self._mail[box].append(value)
            if box in self._readers:
                self._readers[box].retry()

    def receive(self, process: SimProcess, box: Hashable) -> Wait[Any]:
        self._readers[box] = process
        return Wait(lambda: self._mail[box].popleft() if self._mail[box] else NOT_YET)

    def put(self, process: SimProcess, key: Hashable, value: bytes) -> None:
        self._values[key] = value
        for getter in self._getters:
            getter.retry()

    def get(self, process: SimProcess, key: Hashable, timeout_ns: int | None) -> Wait[Any]:
        self._getters[process] = None
        return Wait(lambda: self._values.get(key, NOT_YET), timeout_ns)
