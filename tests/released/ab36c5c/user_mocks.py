"""A user's mocks, written against the public interfaces of ab36c5c. Each reads all that it is given."""

from ascendsim import interfaces, mocks


class Runner(mocks.LightRunner):
    def execute(self, step: interfaces.Step):
        assert sum(step.tokens.values()) > 0
        for layer in step.layers:
            step.wait_for_load(layer)
            step.attend(layer)
            step.save(layer)
        return step.sample()


class Transport(mocks.Wire):
    def carry(self, message: interfaces.Message):
        assert message.source != message.destination and message.address and message.frames
        return super().carry(message) + self.latency_s


class Transfer(mocks.Fabric):
    def seconds(self, transfer: interfaces.Transfer):
        assert (transfer.source, transfer.destination) == ("prefill", "decode")
        return self.latency_s + sum(segment.size_bytes for segment in transfer.segments) / self.bytes_per_s


class LossyTransfer(mocks.Fabric):
    def complete(self, transfer: interfaces.Transfer):
        return 0 if all(segment.copy() for segment in transfer.segments[1:]) else -1


class Store(dict):
    pass


class Device(mocks.Roofline):
    def seconds(self, work: interfaces.Work, profile: interfaces.DeviceProfile):
        assert work.flops > 0 and work.memory_bytes > 0 and profile.usable_bytes < profile.hbm_bytes
        return super().seconds(work, profile) + 0.01


class Clock(mocks.SharedClock):
    def time(self, instance, elapsed_s):
        return self.epoch_s + 3600 + elapsed_s
