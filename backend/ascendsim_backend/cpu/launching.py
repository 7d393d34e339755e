"""Reference kernels use these functions to check arguments, allocate results and launch their arithmetic."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu

# The docs leave float32 out for attention. It is taken here, since only it can be held against another implementation.
_FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def require(holds: object, op: str, rule: str) -> None:
    if not holds:
        raise emulated(RuntimeError(f"{op}: {rule}"))


def require_floats(op: str, *tensors: Tensor) -> None:
    require(all(tensor.device.type == "npu" for tensor in tensors), op, "its tensors must be on the NPU")
    dtypes = {tensor.dtype for tensor in tensors}
    require(len(dtypes) == 1 and dtypes <= {*_FLOATS}, op, f"its tensors must have one floating type, not {dtypes}")


def unmodelled(op: str, options: dict[str, Any]) -> None:
    if used := [name for name, value in options.items() if isinstance(value, Tensor) or value]:
        unsupported(f"{op} with {', '.join(used)}")


def like(tensor: Tensor) -> Tensor:
    return memory.empty(tensor.shape, tensor.dtype)


def launch(op: str, action: Callable[[], object]) -> None:
    def run() -> None:
        with npu.around_kernel(op):
            action()

    if npu.queue.recording or not npu.warming_up:
        npu.queue.launch(run)


def compute(op: str, results: Sequence[Tensor], formula: Callable[..., Any], *operands: Tensor | None) -> None:
    """Launch a formula.

    It gets host tensors in float32, like the device's accumulators, and returns a value for each result.
    """

    def action() -> None:
        hosts = (None if each is None else memory.host(each) for each in operands)
        values = formula(*(each.float() if each is not None and each.is_floating_point() else each for each in hosts))
        for result, value in zip(results, values if isinstance(values, tuple) else (values,), strict=True):
            memory.host(result).copy_(value.reshape(result.shape))

    launch(op, action)
