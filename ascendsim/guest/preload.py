"""What a fork server imports, in the order that `vllm serve` would, so that its forks start quickly."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

from ascendsim.guest import adapters, httpx, kernel, memcache, mooncake, pyzmq, pyzmq_asyncio
from ascendsim.guest.stdlib import asyncio, futures, gc, multiprocessing, queue, socket, threading, time
from ascendsim.protocol import ServerSpec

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

    from ascendsim.guest import probe
    from ascendsim.guest.npu import attention, collectives, libraries, memory, shapes, timeline

    kernels = shapes.TORCH_NPU | attention.TORCH_NPU, attention.ATB, shapes.C_ASCEND | attention.C_ASCEND
    libraries.install(spec.generation, libraries.Kernels(*kernels))
    collectives.install()
    commands.update(
        read_memory=memory.read_memory,
        write_memory=memory.write_memory,
        count_blocks=probe.count_blocks,
        blocked_threads=probe.blocked_threads,
    )
    kernel.handlers["slow_down"] = timeline.slow_down
    adapters.stand_in_for_the_build(spec)

    import tqdm

    tqdm.tqdm.monitor_interval = 0  # or it would start a real thread


def target(architectures: list[str]) -> None:
    from ascendsim.guest import arguments

    arguments.parser()  # this loads the platform and the plugins, which patch vLLM
    importlib.import_module("vllm.plugins").load_general_plugins()
    importlib.import_module("vllm.v1.engine.core")
    importlib.import_module(adapters.worker_module())
    # The worker's own patches must precede the model's import, as they do in a worker.
    importlib.import_module("vllm_ascend.utils").adapt_patch()
    adapters.override_kernels_once()
    importlib.import_module("ascendsim.guest.frontend")
    importlib.import_module("ascendsim.guest.seams").install()

    for name in _LIKELY:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    for architecture in architectures:
        with contextlib.suppress(Exception):
            importlib.import_module("vllm.model_executor.models").ModelRegistry.models[architecture].load_model_cls()


def processor(model_folder: str) -> None:
    """transformers imports hundreds of modules to find one image processor, and every process would."""
    with contextlib.suppress(Exception):
        importlib.import_module("transformers").AutoProcessor.from_pretrained(model_folder)
