"""A command that imports several targets keeps levels of its own, so that they share one import of the libraries."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ascendsim.launch.capacity import free_memory_bytes
from ascendsim.sim.processes.fork_server import ForkServer
from ascendsim.sim.processes.scratch import own_scratch
from ascendsim.sim.processes.servers import Lender
from ascendsim.sim.processes.warm import client
from ascendsim.sim.processes.warm.levels import MOST_BYTES, Levels, Progress
from ascendsim.sim.processes.warm.messages import Order


@contextlib.contextmanager
def own_levels() -> Iterator[Lender]:
    """Yield a lender that any thread may call. It asks the warm server first."""
    most_bytes = max(MOST_BYTES, free_memory_bytes() // 4)  # Each device has levels of its own.
    with own_scratch() as folder, ThreadPoolExecutor(1) as keeper, Levels(folder, most_bytes) as levels:

        def from_the_levels(order: Order, scratch: Path, progress: Progress) -> ForkServer | None:
            levels.catch_up(progress)
            return levels.lend(order, scratch, progress)

        def lend(order: Order, scratch: Path, progress: Progress) -> ForkServer | None:
            return (
                client.borrow(order, scratch, progress)
                or keeper.submit(from_the_levels, order, scratch, progress).result()
            )

        yield lend
