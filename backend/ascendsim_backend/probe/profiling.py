"""This module records some steady decode steps with torch_npu's profiler."""

import shutil
import tempfile
from typing import Any

from ascendsim.events import ProfileRecorded
from ascendsim.guest.instrument import scheduler_output
from ascendsim.guest.instrument.process_context import this_process

_SETTLING_STEPS, _FEWEST_STEPS, _MOST_STEPS = 2, 6, 32


class Recorder:
    """This class starts and stops torch_npu's profiler around some steady decode steps of a worker."""

    def __init__(self, logs: str) -> None:
        self._logs, self._folder = logs, ""
        self._profile: Any = None
        self._steady = self._requests = 0
        self._done = False

    def before_step(self, scheduled: Any) -> None:
        requests = len(scheduled.num_scheduled_tokens)
        steady = scheduler_output.only_decodes(scheduled) and requests == self._requests
        if self._profile and (not steady or self._steady - _SETTLING_STEPS >= _MOST_STEPS):
            self._stop()
        self._steady, self._requests = self._steady + 1 if steady else 0, requests
        if self._steady == _SETTLING_STEPS and not self._done:
            self._start()

    def _start(self) -> None:
        import torch_npu.profiler

        self._folder = tempfile.mkdtemp(prefix="profile-", dir=self._logs)
        # Only the device: recording the host's ops would slow the host, and so widen the bubble.
        self._profile = torch_npu.profiler.profile(
            activities=[torch_npu.profiler.ProfilerActivity.NPU],
            on_trace_ready=torch_npu.profiler.tensorboard_trace_handler(self._folder, analyse_flag=False),
        )
        self._profile.start()

    def _stop(self) -> None:
        import torch_npu

        torch_npu.npu.synchronize()
        self._profile.stop()
        self._profile, self._done = None, self._steady - _SETTLING_STEPS >= _FEWEST_STEPS
        if self._done:
            this_process().emit(
                ProfileRecorded, instance=this_process().spec.instance, folder=self._folder, requests=self._requests
            )
        else:
            shutil.rmtree(self._folder, ignore_errors=True)
