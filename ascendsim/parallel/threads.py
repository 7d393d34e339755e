"""This executor runs on this machine. Its threads share the fork servers, because the work is done in their forks."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Self

from ascendsim.parallel.executor import Item, JobContext, Result
from ascendsim.sim.processes.servers import ServerPool


class ThreadExecutor:
    """This `Executor` gives each job to a free thread."""

    def __init__(self, count: int, servers: ServerPool) -> None:
        def stop_if_ended(text: str) -> None:
            if servers.ended:
                raise KeyboardInterrupt

        self._servers, self._pool = servers, ThreadPoolExecutor(count)
        self._job_contexts = [JobContext(servers, stop_if_ended) for _ in range(count)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        if kind:
            self._servers.end()  # which ends the jobs that are running
        self._pool.shutdown()
        for kept in (value for job_context in self._job_contexts for value in job_context.kept.values()):
            kept.close()

    def map(self, job: Callable[[JobContext, Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        running: dict[Future[Result], JobContext] = {}
        free, pending = list(self._job_contexts), iter(items)
        while True:
            for job_context, item in zip(list(free), pending, strict=False):
                free.remove(job_context)
                running[self._pool.submit(job, job_context, item)] = job_context
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                free.append(running.pop(future))
                yield future.result()

    def everywhere(self, job: Callable[[JobContext], Result]) -> list[Result]:
        return [job(self._job_contexts[0])]
