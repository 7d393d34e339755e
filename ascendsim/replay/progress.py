"""This module tells the user how far a run is."""

from ascendsim import events
from ascendsim.launch.capacity import needed_mb
from ascendsim.launch.pace import Pace
from ascendsim.launch.setup import Setup
from ascendsim.scenario.cluster import workers_of

_STAGES = 3  # A worker builds its model, makes its KV cache, and warms up.


class Progress:
    """This class reads a run's events, and shows the phase, how far it is, and a rough time left."""

    def __init__(self, setup: Setup, requests: int) -> None:
        self._show, self._pace = setup.progress, Pace()
        instances = setup.scenario.instances
        self._workers = {name: 0 if each.configure_only else workers_of(each.args) for name, each in instances.items()}
        self._stages = dict.fromkeys(instances, 0)  # An instance's workers have finished so many stages together.
        self._built: set[tuple[str, str]] = set()
        self._is_starting = True
        self._phase, self._requests, self._ended = "Serving", requests, 0
        self._starting = f"Starting {', '.join(instances)}"
        if setup.backend == "sim":
            memory_mb = needed_mb(setup.uncut or setup.scenario, followers=bool(setup.followed))
            self._starting += f", in about {memory_mb / 1024:.1f} GiB"

    def on(self, event: events.Event) -> None:
        match event:
            case events.ClusterLaunched():
                self._pace = Pace()
                self._show(self._starting)
            case events.DeviceClaimed() if (event.instance, event.process) not in self._built:
                self._built.add((event.instance, event.process))
                self._started(event.instance, 1)
            case events.MemoryDivided():
                self._started(event.instance, 1)
            case events.InstanceReady() if event.instance in self._workers:
                self._started(event.instance, _STAGES * self._workers[event.instance])
            case events.RequestArrived() if self._is_starting:
                self._is_starting, self._pace = False, Pace()
                self._show_requests()
            case events.FillingBegan():
                self._phase, self._requests, self._ended, self._pace = (
                    "Filling the KV caches",
                    event.requests,
                    0,
                    Pace(),
                )
                self._show_requests()
            case events.RequestEnded() if event.request >= 0:
                self._ended += 1
                self._show_requests()

    def _started(self, instance: str, stages: int) -> None:
        if self._is_starting and (total := _STAGES * sum(self._workers.values())):
            self._stages[instance] = min(self._stages[instance] + stages, _STAGES * self._workers[instance])
            share = sum(self._stages.values()) / total
            self._show(f"{self._starting}: {share:.0%}{self._pace.time_left(share)}")

    def _show_requests(self) -> None:
        if not self._requests:  # Real clients send as many as they like.
            return
        left = self._pace.time_left(self._ended / max(self._requests, 1))
        self._show(f"{self._phase}: {self._ended} of {self._requests} requests ended{left}")
