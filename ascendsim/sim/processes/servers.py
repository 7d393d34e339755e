"""A pool gives each instance a fork server: one that it has, one that a warm server lends it, or a new one."""

import contextlib
import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, Self, TypeVar

from ascendsim.launch.environment import QUIET_ENV, VIRTUAL_DEVICE_ENV
from ascendsim.protocol.messages import SCRATCH
from ascendsim.sim.processes.fork_server import ForkServer, ServerKey, compiling_ahead
from ascendsim.sim.processes.guests import ServerLostError
from ascendsim.sim.processes.scratch import own_scratch
from ascendsim.sim.processes.warm import client
from ascendsim.sim.processes.warm.messages import Order
from ascendsim.targets.target import Target

_FORCED_ENV = QUIET_ENV | VIRTUAL_DEVICE_ENV | {"VLLM_WORKER_MULTIPROC_METHOD": "spawn"}  # as `vllm serve` sets it
# By default, Numba's cache would be beside the target's source.
_PRIVATE_ENV = {"HOME": f"{SCRATCH}/home", "TMPDIR": f"{SCRATCH}/tmp", "NUMBA_CACHE_DIR": f"{SCRATCH}/numba"}

Result = TypeVar("Result")


class Lender(Protocol):
    """A lender, such as the warm server, has targets imported already."""

    def __call__(self, order: Order, scratch: Path, progress: Callable[[str], None]) -> ForkServer | None:
        """Return a new server that has imported the target, or None if the pool must start its own."""


def environment(own: Mapping[str, str]) -> dict[str, str]:
    """Return an instance's whole environment. Nothing comes from ours, so a run depends only on its scenario."""
    return {"PATH": os.defpath, "LANG": "C.UTF-8", "USER": "ascendsim", **own, **_PRIVATE_ENV, **_FORCED_ENV}


def default_order(target: Target) -> Order:
    """Return what a scenario with the default model, device and environment needs."""
    env = environment({"PYTHONHASHSEED": "0", "ASCEND_RT_VISIBLE_DEVICES": "0", "VLLM_HOST_IP": "198.18.0.1"})
    return Order(ServerKey.of(target), env, ("Qwen3ForCausalLM",))


class ServerPool:
    """A pool owns the fork servers and the scratch folder of one or more runs. Leaving it ends all its servers."""

    def __init__(
        self,
        progress: Callable[[str], None] = lambda text: None,
        lender: Lender | None = client.borrow,
        jobs: int | None = None,
    ) -> None:
        self._files = contextlib.ExitStack()
        self.scratch = self._files.enter_context(own_scratch())
        self._progress, self._lender, self._jobs = progress, lender, jobs
        self._servers: list[tuple[ServerKey, ForkServer]] = []
        self._helpers = contextlib.ExitStack()
        self._starting, self.ended = threading.Lock(), False
        self._parent = ThreadPoolExecutor(1)  # A server dies with the thread that started it, so that must last.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.end()
        self._parent.shutdown()
        self.end()  # A server may have been starting.
        self._files.close()

    @property
    def cold_targets(self) -> list[Target]:
        """Return the targets that this pool had to import itself."""
        return [key.target for key, server in self._servers if not server.borrowed]

    def end(self) -> None:
        self.ended = True
        self._helpers.close()
        while self._servers:
            self._servers.pop()[1].close()

    def trim(self, kept: int) -> None:
        """End all servers but those that were used last. Call this only between runs."""
        while len(self._servers) > kept:
            self._servers.pop(0)[1].close()

    def coverage(self, target: Target) -> list[Path]:
        """Return a file for each module that a server has watched. `guest/instrument/coverage.py` has the format."""
        folders = (server.history.coverage for key, server in self._servers if key.target == target)
        return [file for folder in folders if folder for file in (self.scratch / folder).glob("*.py")]

    def server(self, order: Order, log: Callable[[str], None] = lambda line: None) -> ForkServer:
        """Return a server that suits the order. If it is new, pass what its imports logged to `log`."""
        with self._starting:
            server = next((each for key, each in self._servers if key == order.key and each.suits(order.env)), None)
            if server is None:
                server = self._new_server(order)
                for line in server.history.log:
                    log(f"[import] {line}")
            self._servers.sort(key=lambda each: each[1] is server)
            if not server.history.architectures.issuperset(order.architectures):
                server.load_model(order.env, order.architectures)
            return server

    def surviving(self, job: Callable[[], Result]) -> Result:
        """Run a job. If a warm server fails it, run the job again on servers of our own."""
        try:
            return job()
        except ServerLostError:
            self._progress("The warm server has failed, so this run starts again without it")
            with self._starting:
                self._lender = None
                for _, server in self._servers:
                    if server.borrowed:
                        server.close()
        return job()

    def _new_server(self, order: Order) -> ForkServer:
        if self.ended:
            raise EOFError
        if self._lender and (server := self._lender(order, self.scratch, self._progress)):
            self._servers.append((order.key, server))
            return server
        self._progress(f"Importing vllm-ascend {order.key.target.name}")
        server = self._parent.submit(self._start, order.key).result()
        self._parent.submit(self._helpers.enter_context, compiling_ahead(order.key, self.scratch, self._jobs)).result()
        server.load_world(order.env, order.key.interpreter.generation)
        server.load_target(order.env, order.key)
        return server

    def _start(self, key: ServerKey) -> ForkServer:
        self._servers.append((key, server := ForkServer.start(key.interpreter, self.scratch)))
        return server
