"""This module counts the target's torch calls on host tensors. The device never sees those. NumPy's are not counted."""

import sys
import zlib
from collections.abc import Hashable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ascendsim.guest.instrument import attribution, locations
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.npu import memory, torch_api
from ascendsim.guest.npu.device import npu

_LARGE_BYTES = 256 << 10
_in_target: dict[str, bool] = {}


def content(value: Any) -> Hashable:
    """Return a key for the value. A large tensor at the same address is assumed not to change within a step."""
    if not isinstance(value, torch.Tensor):
        return repr(value)
    if value.nbytes > _LARGE_BYTES or not value.is_cpu:
        return value.data_ptr(), value.shape
    return (
        value.shape,
        value.dtype,
        zlib.crc32(memory.raw_bytes(value.detach())),
    )


class Counting(TorchFunctionMode):
    @attribution.transparent
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        name = function.__name__
        written = args[0] if name == "__setitem__" else result
        if type(written) is torch.Tensor and written.is_cpu and name != "__get__" and _from_target():
            operands = [*args, *(kwargs or {}).values()]
            tensors = [each for each in operands if isinstance(each, torch.Tensor)]
            if all(each.is_cpu for each in tensors) and npu.timeline.count("host_ops", name) and run_spec().watch.sites:
                in_place = "out" in (kwargs or ()) or name == "__setitem__" or (name[-1] == "_" != name[-2])
                fresh = written._base is None and all(each is not written for each in tensors)
                if tensors and written.numel() and (in_place or fresh):
                    npu.timeline.call_sites.did(
                        "host_ops", name, (name, in_place and written.data_ptr(), *map(content, operands))
                    )
        return result


def _from_target() -> bool:
    frame: Any = sys._getframe(2)
    while frame.f_globals["__name__"].startswith(("torch.", torch_api.__name__)):
        frame = frame.f_back
    file = frame.f_code.co_filename
    if file not in _in_target:
        _in_target[file] = locations.target_location(file, 0) is not None
    return _in_target[file]
