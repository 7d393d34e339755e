"""The compiler knows a Python op of the target only by its fake kernel. So the two must give equal shapes and types."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ascendsim.events import FakeKernelDiffers
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.operands import map_over, signature, tensors_in

_MOST_FORMS = 8  # So many different sets of arguments are tried for each op.


def checked(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Return a kernel that also asks the fake one, while the model runs that would have been compiled."""
    seen: set[Any] = set()

    @functools.wraps(kernel)
    def call(*args: Any, **kwargs: Any) -> Any:
        results = pass_on(kernel, *args, **kwargs)
        if npu.warming_up and npu.has_bypassed_compiler and npu.scope != "runner" and len(seen) < _MOST_FORMS:
            form = signature(tensors_in((*args, *kwargs.values())))
            if form not in seen:
                seen.add(form)
                _compare(name, kernel, args, kwargs, results)
        return results

    return call


def _compare(name: str, kernel: Any, args: Any, kwargs: Any, results: Any) -> None:
    fake = torch._library.simple_registry.singleton.find(name).fake_impl.kernel
    if fake is None or not tensors_in([results]):
        return
    try:
        faked = fake(*map_over(memory.meta, args), **map_over(memory.meta, kwargs))
    except Exception:  # It may need the compiler's own kind of tensor.
        return
    if isinstance(results, tuple) and isinstance(faked, tuple):  # The op may leave out a result that nobody uses.
        faked = [each for each, own in zip(faked, results, strict=False) if own is not None]
    if _described(results) != _described(faked):
        code, process = kernel.__code__, this_process()
        where = locations.target_location(code.co_filename, code.co_firstlineno)
        instance = process.spec.instance
        process.record(
            FakeKernelDiffers(process.now_ns(), instance, name, _described(results), _described(faked), where)
        )


def _described(results: Any) -> str:
    tensors = tensors_in([results])
    return ", ".join(f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}" for each in tensors) or "no tensor"
