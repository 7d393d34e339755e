"""A setup holds what any backend is given for one run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ascendsim.interfaces import DeviceProfile
from ascendsim.launch.user_mocks import UserMocks
from ascendsim.protocol.messages import Cut, RunSpec, Watch
from ascendsim.protocol.oracle import Sample
from ascendsim.scenario.cluster import host_devices
from ascendsim.scenario.models import Model
from ascendsim.scenario.schema import Scenario
from ascendsim.targets.sources import mooncake_numbers
from ascendsim.targets.target import Target


@dataclass(frozen=True)
class Setup:
    """A setup is a scenario as it will run, with its target, its model and its options resolved."""

    scenario: Scenario
    target: Target
    model: Model
    device: DeviceProfile
    mocks: UserMocks
    progress: Callable[[str], None]
    log: Callable[[str], None] | None
    timeout_s: float | None
    watch: Watch
    sample: Sample
    backend: str = "sim"
    jobs: int | None = None
    host_network: bool = False
    logs: Path | None = None
    most_requests: int | None = None
    cut: Cut | None = None
    followed: Mapping[str, int] = field(default_factory=dict)
    uncut: Scenario | None = None  # This is the scenario with all its ranks.
    notes: tuple[str, ...] = ()
    set_aside: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # the flags of each instance
    serving: Path | None = None  # A real frontend needs the packages in this folder.
    proxy_script: Path | None = None
    has_own_clients: bool = False  # The requests come from the user's own clients, and not from the driver.

    def mooncake_version(self) -> tuple[int, ...] | None:
        """Return the version that the simulator presents. There is none on a device that Mooncake does not serve."""
        own = self.target.image(self.device.generation).mooncake
        return mooncake_numbers(self.scenario.mooncake) if own and self.scenario.mooncake else own

    def run_spec(self, folder: Path, model_folder: str) -> RunSpec:
        return RunSpec(
            seed=self.scenario.seed,
            runner=self.scenario.runner,
            model_folder=model_folder,
            shape=self.model.shape,
            device=self.device,
            mocks={interface: path for interface, path in self.scenario.mocks if path},
            user_packages=self.mocks.user_packages,
            folder=str(folder),
            verbose=self.log is not None,
            connector_packages=self.mocks.connector_packages,
            watch=self.watch,
            sample=self.sample,
            quantisation=self.model.quantisation,
            cut=self.cut,
            followed=self.followed,
            host_devices=host_devices(self.scenario, self.device.generation),
            backend=self.backend,
            most_requests=self.most_requests,
            serving=str(self.serving) if self.serving else None,
            has_own_clients=self.has_own_clients,
        )
