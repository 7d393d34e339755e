"""Mocks as a user would write them, against the public interfaces alone."""

import mmap
import time

from ascendsim import mocks


class SlowRunner:
    def execute(self, step):
        for layer in step.layers:
            step.wait_for_load(layer)
            step.attend(layer)
            step.save(layer)
        time.sleep(0.25)
        return step.sample()


class SpoilsLate(mocks.LightRunner):
    """This runner loses all of one layer's keys, long after the first tokens."""

    steps = 0

    def execute(self, step):
        self.steps += 1
        if self.steps == 100:
            step._layers[step.layers[0]][0].caches[0].tensor.zero_()
        return super().execute(step)


class BrokenRunner:
    def execute(self, step):
        return step.no_such_thing + 1 / 0


class SlowWire:
    def carry(self, message):
        return 0.25


class CutWire:
    def carry(self, message):
        return None


class BrokenWire:
    def carry(self, message):
        return "soon"


class SkipsASegment(mocks.Fabric):
    def complete(self, transfer):
        for segment in transfer.segments[1:]:
            segment.copy()
        return 0


class ScramblingStore(dict):
    def __getitem__(self, key):
        return super().__getitem__(key)[::-1]


class SlowDevice:
    def seconds(self, work, profile):
        return 0.25


class RacingClock(mocks.SharedClock):
    def time(self, instance, elapsed_s):
        return self.epoch_s + elapsed_s * 1e6


class CopiesNothing(mocks.Fabric):
    def complete(self, transfer):
        return 0


class DropsASegment(mocks.Fabric):
    """This transfer loses one segment of a run: the first for which `chooses(address)` holds."""

    chooses = dropped = None

    def complete(self, transfer):
        kind = type(self)
        for segment in transfer.segments:
            if kind.dropped is None and kind.chooses(segment.destination):
                kind.dropped = range(segment.destination, segment.destination + segment.size_bytes)
            else:
                segment.copy()
        return 0


class SkipsTheLastSegment(mocks.Fabric):
    def complete(self, transfer):
        for segment in transfer.segments[:-1]:
            segment.copy()
        return 0


class SpoilsAStep(mocks.Wrapper):
    """The fifth step that samples gives another token for its first request."""

    steps = 0

    def output(self, step):
        output = self.runner.output(step)
        if output.sampled_token_ids and output.sampled_token_ids[0]:
            self.steps += 1
            if self.steps == 5:
                output.sampled_token_ids[0] = [token := output.sampled_token_ids[0][0] ^ 1]
                if output.logprobs:  # A real backend asks for them, and the API server looks the token up there.
                    output.logprobs.logprob_token_ids[0][0] = token
        return output


class HoldsTheContract(mocks.Wrapper):
    """An output has the requests of its own step, and at most one token for each. Steps end in their order."""

    def __init__(self, runner):
        super().__init__(runner)
        self.begun = []

    def execute(self, step):
        self.begun += [step] if step.total_num_scheduled_tokens else []
        self.runner.execute(step)

    def output(self, step):
        output = self.runner.output(step)
        if step.total_num_scheduled_tokens:
            assert self.begun.pop(0) is step
            assert set(output.req_ids) == set(step.num_scheduled_tokens)
            assert all(len(tokens) <= 1 for tokens in output.sampled_token_ids)
        return output


class SlowSteps(mocks.Wrapper):
    def execute(self, step):
        time.sleep(0.25 if step.total_num_scheduled_tokens else 0)
        self.runner.execute(step)


class SkipsSteps(mocks.Wrapper):
    def execute(self, step):
        pass


class SharesAFile(mocks.Wrapper):
    """Each rank adds its number to one file. Rank 0 takes long to get there."""

    def execute(self, step):
        import torch.distributed

        rank = torch.distributed.get_rank()
        sum(range(0 if rank else 5_000_000))
        with open("shared.txt", "a+") as file:
            file.write(str(rank))
            file.seek(0)
            print("FILE HAS", file.read())
        self.runner.execute(step)


class SharesMemory(mocks.Wrapper):
    def __init__(self, runner):
        super().__init__(runner)
        self.memory = mmap.mmap(-1, 4096)
