"""This module picks the executor that `--jobs` and `--ray` ask for."""

from collections.abc import Callable, Sequence

from ascendsim.launch.capacity import jobs_that_fit
from ascendsim.parallel.ray_cluster import RayExecutor
from ascendsim.parallel.threads import ThreadExecutor
from ascendsim.scenario.schema import Scenario
from ascendsim.sim.processes.servers import ServerPool


def make_executor(
    scenarios: Sequence[Scenario],
    jobs: int | None,
    ray: str | None,
    servers: ServerPool,
    progress: Callable[[str], None],
    clusters_per_job: int = 1,
) -> ThreadExecutor | RayExecutor:
    if ray:
        progress("Joining the Ray cluster")
        return RayExecutor(ray, jobs)
    return ThreadExecutor(jobs_that_fit(scenarios, jobs, clusters_per_job), servers)
