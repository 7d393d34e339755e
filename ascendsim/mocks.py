"""These are the default mocks behind the interfaces. Subclass one to change a part of it.

Each is built with no arguments, except for the wrapper. All timings are estimates.
"""

from collections.abc import Mapping
from typing import Any

from ascendsim.interfaces import DeviceProfile, Message, Step, StepRunner, Transfer, Work

__all__ = ["Fabric", "LightRunner", "Roofline", "SharedClock", "Wire", "Wrapper"]


class LightRunner:
    """The light runner calls the connector around each layer, as vLLM's attention layers do."""

    def execute(self, step: Step) -> Mapping[str, int]:
        for layer in step.layers:
            step.wait_for_load(layer)
            step.attend(layer)
            step.save(layer)
        return step.sample()


class Wrapper:
    """This wrapper passes each step on, and changes nothing."""

    def __init__(self, runner: StepRunner) -> None:
        self.runner = runner

    def execute(self, step: Any) -> None:
        self.runner.execute(step)

    def output(self, step: Any) -> Any:
        return self.runner.output(step)


class Wire:
    """The wire is a healthy network, which loses nothing."""

    latency_s = 100e-6

    def carry(self, message: Message) -> float | None:
        return self.latency_s


class Fabric:
    """The fabric copies a batch in order, and stops at the first bad segment, as Mooncake does."""

    latency_s = 200e-6
    bytes_per_s = 20e9  # RoCE between hosts, as measured on 1 GB in hicann/cann-learning-hub

    def seconds(self, transfer: Transfer) -> float:
        return self.latency_s + sum(segment.size_bytes for segment in transfer.segments) / self.bytes_per_s

    def complete(self, transfer: Transfer) -> int:
        return 0 if all(segment.copy() for segment in transfer.segments) else -1


class Roofline:
    """The weights and the attention each take as long as the slower of their arithmetic and their memory traffic."""

    def seconds(self, work: Work, profile: DeviceProfile) -> float:
        flops, memory = (
            profile.bf16_flops * profile.compute_efficiency,
            profile.hbm_bytes_per_s * profile.memory_efficiency,
        )
        seconds = max(work.flops / flops, work.memory_bytes / memory) + max(
            work.attention_flops / flops, work.kv_bytes / memory
        )
        if work.ranks > 1:  # in a mesh, only the links to the group's own members carry its data
            link = profile.link_bytes_per_s * profile.link_efficiency * min(1, (work.ranks - 1) / profile.link_peers)
            each = profile.collective_us / 1e6 + 2 * (work.ranks - 1) / work.ranks * work.all_reduce_bytes / link
            seconds += work.all_reduces * each
        return seconds + work.kernels * profile.kernel_us / 1e6


class SharedClock:
    """Every host has the same time of day."""

    epoch_s = 1_700_000_000

    def time(self, instance: str, elapsed_s: float) -> float:
        return self.epoch_s + elapsed_s
