"""Installed as `torch_npu`, this is the CPU device. It lets the npu backend run on a machine without an NPU."""

import importlib
import sys
from dataclasses import replace
from types import SimpleNamespace


def _autoload():
    """torch calls this, also while the import below is under way."""


import torch  # noqa: E402, F401

from ascendsim import Scenario  # noqa: E402
from ascendsim.guest.instrument.process_context import this_process  # noqa: E402
from ascendsim.scenario.devices import find_device  # noqa: E402
from ascendsim_backend.cpu import device  # noqa: E402
from ascendsim_backend.probe import worker  # noqa: E402

if not hasattr(this_process(), "spec"):  # this process has no probe
    profile = find_device(Scenario.model_validate({"instances": {"any": {}}}))
    this_process().spec = SimpleNamespace(run=SimpleNamespace(device=profile))
else:  # A KV cache fills its device, which here is the machine's own memory.
    spec = this_process().spec
    small = replace(spec.run.device, hbm_bytes=(1500 + 100 * spec.run.shape.layers) << 20, reserved_bytes=0)
    this_process().spec = replace(spec, run=replace(spec.run, device=small))
del sys.modules["torch_npu"]
device.install("A2")
worker.tell_device(device.on_worker, device.around_call)
importlib.import_module("torch_npu")._autoload = _autoload
