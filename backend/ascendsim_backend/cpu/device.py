"""The CPU device is the simulator's PrivateUse1 device, with real memory, real collectives and kernels that compute."""

import contextlib
from typing import Any

from ascendsim.guest.compat import adapters
from ascendsim.guest.instrument.placeholders import stand_in
from ascendsim.guest.instrument.unsupported import note
from ascendsim.guest.instrument.upstream import after
from ascendsim.guest.instrument.wrapping import WARM_UP_CALLS
from ascendsim.guest.npu.device import npu
from ascendsim.guest.torch_backend import libraries
from ascendsim.protocol.notes import COMPILER_BYPASSED
from ascendsim_backend.cpu import attention, collectives, layers, profiler, triton_floats

KERNELS = libraries.Kernels(
    layers.TORCH_NPU | attention.TORCH_NPU, attention.ATB, layers.C_ASCEND | attention.C_ASCEND, layers.ATEN
)


def install(generation: str) -> None:
    npu.allocator.use_phantoms, npu.context_bytes = False, 0
    triton_floats.install()
    stand_in(profiler.MODULES)
    libraries.install(generation, KERNELS)
    collectives.install()


def on_worker(worker: Any) -> None:
    after(worker, "load_model", _loaded)


def around_call(name: str, arguments: tuple[Any, ...]) -> contextlib.AbstractContextManager[None]:
    """Skip the kernels of start-up's dummy batches. Nobody reads their results, and a CPU would need minutes."""
    return npu.warm_up() if name in WARM_UP_CALLS else contextlib.nullcontext()


def _loaded(made: Any) -> None:
    if adapters.bypass_compiler(made.model_runner.get_model()):
        note(COMPILER_BYPASSED)
