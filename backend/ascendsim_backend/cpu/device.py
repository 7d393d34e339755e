"""The simulator's PrivateUse1 device, with real memory, real collectives and kernels that compute."""

import contextlib
from typing import Any

from ascendsim.guest import adapters
from ascendsim.guest.gaps import note
from ascendsim.guest.npu import libraries, memory, streams
from ascendsim.guest.npu.placeholders import stand_in
from ascendsim.guest.wrapping import WARM_UP_CALLS, after
from ascendsim_backend.cpu import attention, collectives, layers, profiler, triton_floats
from ascendsim_backend.probe import worker

KERNELS = libraries.Kernels(
    layers.TORCH_NPU | attention.TORCH_NPU, attention.ATB, layers.C_ASCEND | attention.C_ASCEND, layers.ATEN
)


def install(generation: str) -> None:
    memory.phantoms = False
    triton_floats.install()
    stand_in(profiler.MODULES)
    libraries.install(generation, KERNELS)
    collectives.install()
    worker.on_worker = lambda made: after(made, "load_model", _loaded)
    # Nobody reads the results of start-up's dummy batches, and a CPU would take minutes over them.
    worker.around_call = lambda name, _: streams.warm_up() if name in WARM_UP_CALLS else contextlib.nullcontext()


def _loaded(made: Any) -> None:
    if adapters.bypass_compiler(made.model_runner.get_model()):
        note(adapters.COMPILER_BYPASSED)
