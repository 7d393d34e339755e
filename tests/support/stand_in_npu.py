"""Installed as `torch_npu`, this is the CPU device. It lets the npu backend run on a machine without an NPU."""

import importlib
import sys
from types import SimpleNamespace


def _autoload():
    """torch calls this, also while the import below is under way."""


import torch  # noqa: E402, F401

from ascendsim import Scenario  # noqa: E402
from ascendsim.guest import this  # noqa: E402
from ascendsim.scenario.devices import find_device  # noqa: E402
from ascendsim_backend.cpu import device  # noqa: E402

if not hasattr(this, "spec"):  # this process has no probe
    profile = find_device(Scenario.model_validate({"instances": {"any": {}}}))
    this.spec = SimpleNamespace(run=SimpleNamespace(device=profile))
del sys.modules["torch_npu"]
device.install("A2")
importlib.import_module("torch_npu")._autoload = _autoload
