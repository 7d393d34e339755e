"""Installed as `torch_npu`, this is the CPU device. It lets the npu backend run on a machine without an NPU."""

import importlib
import sys
from types import SimpleNamespace

import torch  # noqa: F401

from ascendsim import Scenario
from ascendsim.guest import this
from ascendsim.scenario.devices import find_device
from ascendsim_backend.cpu import device

if not hasattr(this, "spec"):  # this process has no probe
    profile = find_device(Scenario.model_validate({"instances": {"any": {}}}))
    this.spec = SimpleNamespace(run=SimpleNamespace(device=profile))
del sys.modules["torch_npu"]
device.install("A2")
importlib.import_module("torch_npu")._autoload = lambda: None
