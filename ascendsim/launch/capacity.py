"""This module refuses a cluster that this machine's memory cannot hold, before anything is fetched or started."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ascendsim.scenario.cluster import workers_of
from ascendsim.scenario.limits import check_sizes
from ascendsim.scenario.models import find_model
from ascendsim.scenario.scale import REAL_RANKS, cut_down, followed, running_workers
from ascendsim.scenario.schema import Scenario, source_of

# Private memory of each kind of process with a small model, rounded up.
_SERVER_MB = 900
_PROCESS_MB = 40
_WORKER_MB = {"real": 160, "light": 100}
_FOLLOWER_MB = 120
_LAYER_MB = {"real": 1.2, "light": 0.5}  # A worker takes so much more for each layer of the model.
_TURNS_PER_CORE = 4


def _cluster_mb(scenario: Scenario, layers: int = 0, *, followers: bool = False) -> int:
    scenario = cut_down(scenario)[0]
    sizes = followed(scenario) if followers else {}
    following = sum(
        workers_of(scenario.instances[name].args) * (size - REAL_RANKS) // size for name, size in sizes.items()
    )
    worker_mb = _WORKER_MB[scenario.runner] + layers * _LAYER_MB[scenario.runner]
    follower_mb = _FOLLOWER_MB + layers * _LAYER_MB["light"]
    workers_mb = (running_workers(scenario) - following) * worker_mb + following * follower_mb
    return 2 * len(scenario.instances) * _PROCESS_MB + round(workers_mb)


def needed_mb(scenario: Scenario, *, followers: bool = False) -> int:
    """Estimate the memory that a run takes on this machine."""
    return _SERVER_MB + _cluster_mb(scenario, find_model(scenario).shape.layers, followers=followers)


def jobs_that_fit(scenarios: Sequence[Scenario], wanted: int | None, clusters_per_job: int = 1) -> int:
    """Return how many of these scenarios may run at a time. The default is one for each core."""
    room = ((free_memory_bytes() >> 20) - _SERVER_MB) // max(map(_cluster_mb, scenarios)) // clusters_per_job
    return max(1, min(wanted or len(os.sched_getaffinity(0)), room))


def turns_at_once(jobs: int | None) -> int:
    """Return how many processes of one run may be running.

    If the run may use every core, the operating system shares them out. Then no core idles while one long turn ends.
    """
    cores = len(os.sched_getaffinity(0))
    return jobs if jobs and jobs < cores else _TURNS_PER_CORE * cores


def lack_of_memory(scenario: Scenario, *, followers: bool) -> str | None:
    """Return what the run needs, if this machine has less."""
    wanted_mb, free_mb = needed_mb(scenario, followers=followers), free_memory_bytes() >> 20
    if wanted_mb <= free_mb:
        return None
    workers = running_workers(cut_down(scenario)[0])
    return f"its {workers} workers need about {wanted_mb / 1024:.1f} GiB, and {free_mb / 1024:.1f} GiB is free"


def check_capacity(scenario: Scenario, *, followers: bool = False) -> None:
    check_sizes(scenario)  # A program may have made the scenario, without loading it.
    if problem := lack_of_memory(scenario, followers=followers):
        remedy = "Use fewer instances or workers" + (", or --runner light." if scenario.runner == "real" else ".")
        raise source_of(scenario).error(("instances",), problem, remedy)


def free_memory_bytes() -> int:
    """Return the machine's free memory, or the container's if that is less. File cache counts as free."""
    free = _figure("/proc/meminfo", "MemAvailable:") << 10
    for limit_file, stat_file, used in (
        ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
        ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "total_rss"),
    ):
        if limit := _figure(limit_file, ""):
            free = min(free, limit - _figure(stat_file, used))
    return free


def _figure(file: str, label: str) -> int:
    try:
        found = re.search(rf"^{label}\s*(\d+)", Path(file).read_text(), re.M)
    except OSError:
        return 0
    return int(found[1]) if found else 0
