"""This executor runs on a Ray cluster. Each worker is an actor with fork servers of its own."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from ascendsim.errors import AscendsimError
from ascendsim.launch.environment import QUIET_ENV
from ascendsim.parallel.executor import Item, JobContext, Result
from ascendsim.sim.processes.servers import ServerPool

_CLOSING_S = 10
_EVERY_NODE = "Each node needs this release of ascendsim, and every file that the scenario names, at the same path."


class _Worker:
    """This actor runs one job at a time."""

    def __init__(self) -> None:
        self._job_context = JobContext(ServerPool())

    def do(self, folder: str, job: Callable[..., Any], *item: Any) -> Any:
        with contextlib.suppress(OSError):
            os.chdir(folder)
        try:
            return job(self._job_context, *item)
        except AscendsimError as error:
            return error

    def close(self) -> None:
        self._job_context.servers.__exit__()


class RayExecutor:
    """This `Executor` gives each job to a free actor."""

    def __init__(self, address: str, count: int | None) -> None:
        """Join the cluster. By default, start a worker for each free CPU."""
        os.environ["RAY_USAGE_STATS_ENABLED"] = QUIET_ENV["RAY_USAGE_STATS_ENABLED"]
        try:
            import ray
        except ImportError:
            raise AscendsimError("--ray needs Ray", "Install ascendsim with its extra: pip install '.[ray]'") from None
        if address == "local":  # Ray would start a cluster that listens on every address
            raise AscendsimError("--ray joins a cluster, and starts none", "Use --jobs, or run `ray start` first.")
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError) as error:
            problem = f"cannot join the Ray cluster: {str(error).partition(chr(10))[0]}"
            raise AscendsimError(problem, "Give its head's HOST:PORT.", f"--ray {address}") from None
        self._ray: Any = ray
        free = int(ray.available_resources().get("CPU", 0))  # type: ignore[no-untyped-call, unused-ignore]
        if not free:
            ray.shutdown()
            raise AscendsimError("the Ray cluster has no free CPU", "Wait, or add a node.", f"--ray {address}")
        self._workers = [self._ray.remote(num_cpus=1)(_Worker).remote() for _ in range(min(count or free, free))]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        closing = [worker.close.remote() for worker in self._workers]
        self._ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_S)
        self._ray.shutdown()  # which ends the actors, and their servers die with them

    def map(self, job: Callable[[JobContext, Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        running: dict[Any, Any] = {}
        free, pending = list(self._workers), iter(items)
        while True:
            for worker, item in zip(list(free), pending, strict=False):
                free.remove(worker)
                running[worker.do.remote(os.getcwd(), job, item)] = worker
            if not running:
                return
            [ready], _ = self._ray.wait(list(running))
            free.append(running.pop(ready))
            yield self._result(ready)

    def everywhere(self, job: Callable[[JobContext], Result]) -> list[Result]:
        return list(map(self._result, [worker.do.remote(os.getcwd(), job) for worker in self._workers]))

    def _result(self, reference: Any) -> Any:
        try:
            result = self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            raise AscendsimError(f"a Ray worker failed: {str(error).strip().splitlines()[-1]}", _EVERY_NODE) from None
        if isinstance(result, AscendsimError):
            raise result
        return result
