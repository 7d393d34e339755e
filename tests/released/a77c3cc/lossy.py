import time

from ascendsim import mocks


class SkipsASegment(mocks.Fabric):
    def complete(self, transfer):
        for segment in transfer.segments[1:]:
            segment.copy()
        return 0


class Slow(mocks.Wrapper):
    def execute(self, step):  # vLLM's SchedulerOutput
        time.sleep(0.01 * len(step.num_scheduled_tokens))
        self.runner.execute(step)
