"""What both kinds of crew offer."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from ascendsim.sim.servers import ServerPool

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Bench:
    """What one worker keeps from job to job."""

    servers: ServerPool
    progress: Callable[[str], None] = lambda text: None
    kept: dict[Hashable, Any] = field(default_factory=dict)


class Crew(Protocol):
    def map(self, job: Callable[[Bench, Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results come as they are ready. An item is taken only once a worker is free for it."""

    def everywhere(self, job: Callable[[Bench], Result]) -> list[Result]:
        """Once for each pool of servers."""
