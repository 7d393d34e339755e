"""This module provides `torch_npu.profiler`, as far as the probe uses it. It times the reference kernels."""

import contextlib
import csv
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_RAW = "kernels.json"


class Profile:
    """This stands in for `torch_npu.profiler.profile`. It records how long the reference kernels take on the CPU."""

    def __init__(self, *, activities: Any = None, on_trace_ready: Callable[["Profile"], None] | None = None) -> None:
        self.kernels: list[tuple[str, int, int]] = []
        self._ready = on_trace_ready

    def start(self) -> None:
        self._use(self._timing)

    def stop(self) -> None:
        self._use(contextlib.nullcontext)
        if self._ready:
            self._ready(self)

    def _use(self, timing: Callable[[str], Any]) -> None:
        from ascendsim.guest.npu.device import npu  # `analyse` runs without a device.

        npu.around_kernel = timing

    @contextlib.contextmanager
    def _timing(self, name: str) -> Iterator[None]:
        start_ns = time.time_ns()
        yield
        self.kernels.append((name, start_ns, time.time_ns() - start_ns))


def tensorboard_trace_handler(dir_name: str, analyse_flag: bool = True) -> Callable[[Profile], None]:
    def handle(profile: Profile) -> None:
        Path(dir_name, _RAW).write_text(json.dumps(profile.kernels))
        if analyse_flag:
            analyse(dir_name)

    return handle


def analyse(profiler_path: str) -> None:
    with Path(profiler_path, "kernel_details.csv").open("w", newline="") as stream:
        rows = csv.writer(stream)
        rows.writerow(("Name", "Start Time(us)", "Duration(us)"))
        for name, *times_ns in json.loads(Path(profiler_path, _RAW).read_text()):
            rows.writerow((name, *(f"{ns // 1000}.{ns % 1000:03}" for ns in times_ns)))


MODULES: dict[str, dict[str, Any]] = {
    "torch_npu.profiler": {
        "profile": Profile,
        "tensorboard_trace_handler": tensorboard_trace_handler,
        "ProfilerActivity": SimpleNamespace(CPU="CPU", NPU="NPU"),
    },
    "torch_npu.profiler.profiler": {"analyse": analyse},
}
