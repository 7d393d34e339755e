"""The world holds what every part of the simulation shares: the SimPy clock, the seed and the event log."""

import random
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import simpy

from ascendsim.events import Event, EventKind, Fields
from ascendsim.protocol.services import NOT_YET, Wait


class World:
    """This is the clock, the seed and the event log of one run."""

    def __init__(self, seed: int) -> None:
        self.env = simpy.Environment()
        self.reseed(seed)
        self.events: deque[Event] = deque()
        self.on_activity: Callable[[str], None] = lambda instance: None
        self.last_activity_ns: dict[str, int] = defaultdict(int)

    def reseed(self, seed: int) -> None:
        self.rng = random.Random(f"{seed}/world")

    @property
    def now_ns(self) -> int:
        return int(self.env.now)

    def emit(self, kind: EventKind[Fields], /, *fields: Fields.args, **named: Fields.kwargs) -> None:
        self.events.append(kind(self.now_ns, *fields, **named))

    def after(self, delay_ns: int, action: Callable[[], object]) -> None:
        self.env.timeout(delay_ns).callbacks.append(lambda _: action())  # type: ignore[arg-type]

    def notify_activity(self, instance: str) -> None:
        """Note that something reached the instance, which its engine's next poll may see."""
        self.last_activity_ns[instance] = self.now_ns
        self.on_activity(instance)


@dataclass(eq=False)
class SimProcess:
    """This is a simulated process, as the network sees it."""

    instance: str
    name: str
    host: str
    container: str
    waits: list[tuple[Wait[Any], Callable[[Any], None]]] = field(default_factory=list)

    def wait(self, world: World, wait: Wait[Any], answer: Callable[[Any], None]) -> None:
        """Call `answer` once the wait succeeds or its time is up."""
        result = wait.attempt()
        if result is not NOT_YET or wait.timeout_ns == 0:
            answer(wait.on_timeout if result is NOT_YET else result)
            return
        entry = wait, answer
        self.waits.append(entry)

        def expire() -> None:
            if entry in self.waits:
                self.waits.remove(entry)
                answer(wait.on_timeout)

        if wait.timeout_ns is not None:
            world.after(wait.timeout_ns, expire)

    def retry(self) -> None:
        """Try this process's waits again, because something that it may wait for has changed."""
        for entry in list(self.waits):
            if entry in self.waits and (result := entry[0].attempt()) is not NOT_YET:
                self.waits.remove(entry)
                entry[1](result)
