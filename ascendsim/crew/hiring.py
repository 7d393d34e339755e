"""Picks the crew that `--jobs` and `--ray` ask for."""

from collections.abc import Callable, Sequence

from ascendsim.crew.cluster import Cluster
from ascendsim.crew.threads import Threads
from ascendsim.scenario.schema import Scenario
from ascendsim.sim.capacity import jobs_that_fit
from ascendsim.sim.servers import ServerPool


def hire(
    scenarios: Sequence[Scenario],
    jobs: int | None,
    ray: str | None,
    servers: ServerPool,
    progress: Callable[[str], None],
    clusters_per_job: int = 1,
) -> Threads | Cluster:
    if ray:
        progress("Joining the Ray cluster")
        return Cluster(ray, jobs)
    return Threads(jobs_that_fit(scenarios, jobs, clusters_per_job), servers, progress)
