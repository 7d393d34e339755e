"""Refuses a cluster that this machine's memory cannot hold, before anything is fetched or started."""

import re
from pathlib import Path

from ascendsim.scenario.cluster import workers_of
from ascendsim.scenario.schema import Scenario, source_of

# Private memory of each kind of process with a small model, rounded up.
_SERVER_MB = 900
_PROCESS_MB = 40
_WORKER_MB = {"real": 160, "light": 100}


def check_capacity(scenario: Scenario) -> None:
    instances, runner = scenario.instances.values(), scenario.runner
    workers = sum(workers_of(instance.args) for instance in instances)
    needed_mb = _SERVER_MB + 2 * len(instances) * _PROCESS_MB + workers * _WORKER_MB[runner]
    free_mb = free_memory_bytes() >> 20
    if needed_mb > free_mb:
        problem = f"its {workers} workers need about {needed_mb / 1024:.1f} GiB, and {free_mb / 1024:.1f} GiB is free"
        remedy = "Use fewer instances or workers" + (", or --runner light." if runner == "real" else ".")
        raise source_of(scenario).error(("instances",), problem, remedy)


def free_memory_bytes() -> int:
    """The machine's, or the container's if that is less. File cache counts as free."""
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
