"""A fork server imports these modules in the order of `vllm serve`, so that its forks start quickly."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

from ascendsim.guest.compat import adapters
from ascendsim.guest.eventloop import loop
from ascendsim.guest.shims import httpx, memcache, mooncake, pyzmq, pyzmq_asyncio
from ascendsim.guest.shims.stdlib import asyncio, futures, gc, multiprocessing, queue, socket, threading, time
from ascendsim.protocol import FRONTEND, ServerSpec

# Only to save time. If one is absent or broken, the process that needs it finds that out for itself.
_LIKELY = (
    "vllm.v1.engine.core_client",
    "vllm.v1.engine.input_processor",
    "vllm.v1.executor.multiproc_executor",
    "vllm.v1.core.sched.async_scheduler",
    "vllm.model_executor.layers.quantization.online.base",
)


def virtual_world(spec: ServerSpec, commands: dict[str, Callable[..., Any]]) -> None:
    for library in (time, threading, queue, futures, asyncio, gc, socket, multiprocessing):
        library.install()
    for library in (pyzmq, pyzmq_asyncio, httpx, mooncake, memcache):
        library.install()

    from ascendsim.guest.engine import engine_core
    from ascendsim.guest.model import attention, shapes
    from ascendsim.guest.npu import by_address, libraries
    from ascendsim.guest.npu.device import npu
    from ascendsim.guest.shims.distributed import collectives

    kernels = shapes.TORCH_NPU | attention.TORCH_NPU, attention.ATB, shapes.C_ASCEND | attention.C_ASCEND
    libraries.install(spec.generation, libraries.Kernels(*kernels))
    collectives.install()
    commands.update(
        read_memory=by_address.read_memory,
        write_memory=by_address.write_memory,
        count_blocks=engine_core.count_blocks,
        blocked_threads=engine_core.blocked_threads,
    )
    loop.handle(slow_down=npu.timeline.slow_down)
    adapters.stand_in_for_the_build(spec)

    import tqdm

    tqdm.tqdm.monitor_interval = 0  # or it would start a real thread


def target(architectures: list[str]) -> None:
    from ascendsim.guest.compat import arguments

    arguments.parser()  # this loads the platform and the plugins, which patch vLLM
    importlib.import_module("vllm.plugins").load_general_plugins()
    importlib.import_module("vllm.v1.engine.core")
    importlib.import_module(adapters.worker_module())
    # The worker's own patches must precede the model's import, as they do in a worker.
    importlib.import_module("vllm_ascend.utils").adapt_patch()
    adapters.override_kernels_once()
    importlib.import_module(FRONTEND)

    from ascendsim.guest.engine import patches

    patches.install()

    for name in _LIKELY:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    for architecture in architectures:
        with contextlib.suppress(Exception):
            importlib.import_module("vllm.model_executor.models").ModelRegistry.models[architecture].load_model_cls()


def processor(model_folder: str) -> None:
    """Load the model's image processor once. transformers imports hundreds of modules to find it."""
    with contextlib.suppress(Exception):
        importlib.import_module("transformers").AutoProcessor.from_pretrained(model_folder)
