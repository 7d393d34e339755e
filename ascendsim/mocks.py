"""The default part behind each interface. Subclass one to change a little of it.

Each is built with no arguments. All timings are estimates.
"""

from collections.abc import Mapping

from ascendsim.interfaces import DeviceProfile, Message, Step, Transfer, Work

__all__ = ["Fabric", "LightRunner", "Roofline", "SharedClock", "Wire"]


class LightRunner:
    """Calls the connector around each layer, as vLLM's attention layers do."""

    def execute(self, step: Step) -> Mapping[str, int]:
        for layer in step.layers:
            step.wait_for_load(layer)
            step.attend(layer)
            step.save(layer)
        return step.sample()


class Wire:
    """A healthy network: it loses nothing."""

    latency_s = 100e-6

    def carry(self, message: Message) -> float | None:
        return self.latency_s


class Fabric:
    """Like Mooncake, copies a batch in order and stops at the first bad segment."""

    latency_s = 200e-6
    bytes_per_s = 20e9  # RoCE between hosts, as measured on 1 GB in hicann/cann-learning-hub

    def seconds(self, transfer: Transfer) -> float:
        return self.latency_s + sum(segment.size_bytes for segment in transfer.segments) / self.bytes_per_s

    def complete(self, transfer: Transfer) -> int:
        return 0 if all(segment.copy() for segment in transfer.segments) else -1


class Roofline:
    """A pass takes as long as the slower of its arithmetic and its memory traffic."""

    def seconds(self, work: Work, profile: DeviceProfile) -> float:
        return max(
            work.flops / (profile.bf16_flops * profile.compute_efficiency),
            work.memory_bytes / (profile.hbm_bytes_per_s * profile.memory_efficiency),
        )


class SharedClock:
    """Every host has the same time of day."""

    epoch_s = 1_700_000_000

    def time(self, instance: str, elapsed_s: float) -> float:
        return self.epoch_s + elapsed_s
