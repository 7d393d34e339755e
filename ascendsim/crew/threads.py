"""A crew on this machine. Its workers are threads that share the fork servers, since the work is in their forks."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Self

from ascendsim.crew.crew import Bench, Item, Result
from ascendsim.sim.servers import ServerPool


class Threads:
    def __init__(self, count: int, servers: ServerPool, progress: Callable[[str], None]) -> None:
        def relay(text: str) -> None:
            if servers.ended:
                raise KeyboardInterrupt
            if text.startswith("Importing"):
                progress(text)

        self._servers, self._pool = servers, ThreadPoolExecutor(count)
        self._benches = [Bench(servers, relay) for _ in range(count)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        if kind:
            self._servers.end()  # which ends the jobs that are running
        self._pool.shutdown()
        for kept in (value for bench in self._benches for value in bench.kept.values()):
            kept.close()

    def map(self, job: Callable[[Bench, Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        running: dict[Future[Result], Bench] = {}
        free, pending = list(self._benches), iter(items)
        while True:
            for bench, item in zip(list(free), pending, strict=False):
                free.remove(bench)
                running[self._pool.submit(job, bench, item)] = bench
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                free.append(running.pop(future))
                yield future.result()

    def everywhere(self, job: Callable[[Bench], Result]) -> list[Result]:
        return [job(self._benches[0])]
