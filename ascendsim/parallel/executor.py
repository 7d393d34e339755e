"""This module defines what both kinds of executor offer."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from ascendsim.sim.processes.servers import ServerPool

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class JobContext:
    """A job context holds what one worker keeps from job to job."""

    servers: ServerPool
    progress: Callable[[str], None] = lambda text: None
    kept: dict[Hashable, Any] = field(default_factory=dict)


class Executor(Protocol):
    """An executor runs jobs side by side."""

    def map(self, job: Callable[[JobContext, Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield each result when it is ready. An item is taken only when a worker is free for it."""

    def everywhere(self, job: Callable[[JobContext], Result]) -> list[Result]:
        """Run the job once for each pool of fork servers."""
