"""A fork server imports these modules in the order of `vllm serve`, so that its forks start quickly."""

import contextlib
import importlib
import sys
from collections.abc import Iterable

from ascendsim.guest.compat import adapters
from ascendsim.guest.eventloop import loop
from ascendsim.guest.forkserver import transformers_savings
from ascendsim.guest.instrument.unsupported import Unmodelled
from ascendsim.guest.shims import httpx, memcache, mooncake, pyzmq, pyzmq_asyncio, uvicorn
from ascendsim.guest.shims.stdlib import asyncio, futures, gc, multiprocessing, queue, socket, threading, time
from ascendsim.protocol import request_ids
from ascendsim.protocol.commands import Command, Delivery, Handlers
from ascendsim.protocol.messages import FRONTEND, TargetSpec

# Only to save time. If one is absent or broken, the process that needs it finds that out for itself.
_LIKELY = (
    "vllm.v1.engine.core_client",
    "vllm.v1.engine.input_processor",
    "vllm.v1.executor.multiproc_executor",
    "vllm.v1.core.sched.async_scheduler",
    "vllm.model_executor.layers.quantization.online.base",
    "vllm_ascend.ops.bailing_moe_linear_attn",
    "vllm_ascend.ops.qwen2_decoder",
    "vllm_ascend.ops.rel_pos_attention",
    "vllm_ascend.ops.transformers_rms_norm",
)


def virtual_world(generation: str, commands: Handlers) -> None:
    transformers_savings.install()
    for library in (time, threading, queue, futures, asyncio, gc, socket, multiprocessing):
        library.install()
    for library in (pyzmq, pyzmq_asyncio, httpx, uvicorn, mooncake, memcache):
        library.install()

    from ascendsim.guest.engine import engine_core
    from ascendsim.guest.npu import by_address
    from ascendsim.guest.npu.device import npu
    from ascendsim.guest.npu.races import transfers
    from ascendsim.guest.ops import image
    from ascendsim.guest.shims.distributed import collectives
    from ascendsim.guest.torch_backend import libraries, torch_api

    libraries.install(generation, libraries.Kernels(image.UNCHANGED, {}, image.UNCHANGED_C_ASCEND))
    collectives.install()
    commands.add(Command.read_memory, by_address.read_memory)
    commands.add(Command.memory_held, torch_api.memory_held)
    commands.add(Command.write_memory, by_address.write_memory)
    commands.add(Command.note_transfer, transfers.touch_spans)
    commands.add(Command.count_blocks, engine_core.count_blocks)
    commands.add(Command.at_rest, engine_core.at_rest)
    commands.add(Command.blocked_threads, engine_core.blocked_threads)
    loop.deliveries.add(Delivery.fill_cache, engine_core.fill_cache)
    loop.deliveries.add(Delivery.shrink_cache, engine_core.shrink_cache)
    loop.deliveries.add(Delivery.slow_down, npu.timeline.slow_down)
    loop.deliveries.add(Delivery.name_request, request_ids.add_alias)

    import tqdm

    tqdm.tqdm.monitor_interval = 0  # or it would start a real thread
    tqdm.std.TqdmDefaultWriteLock.mp_lock = None  # A semaphore is shared memory, which would prevent a snapshot.


def target(spec: TargetSpec) -> None:
    from ascendsim.guest.compat import arguments
    from ascendsim.guest.model import attention
    from ascendsim.guest.ops import image

    assert spec.image is not None
    image.present(spec.image, attention.EFFECTS)
    adapters.stand_in_for_the_build(spec)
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

    modules(_LIKELY)
    _finish_validators("vllm_ascend.ascend_config")


def _finish_validators(module: str) -> None:
    """Build the validators that pydantic has put off until their first use. Otherwise each process would build them."""
    from pydantic import dataclasses as pydantic_dataclasses

    for value in list(getattr(sys.modules.get(module), "__dict__", {}).values()):
        if isinstance(value, type) and pydantic_dataclasses.is_pydantic_dataclass(value):
            with contextlib.suppress(Exception):
                pydantic_dataclasses.rebuild_dataclass(value, _parent_namespace_depth=0)


def modules(names: Iterable[str]) -> None:
    for name in names:
        with contextlib.suppress(Exception, Unmodelled, SystemExit):
            importlib.import_module(name)


def model(architectures: Iterable[str], processor_folder: str | None) -> None:
    """Import a model's classes, and its image processor. transformers imports hundreds of modules to find that."""
    for architecture in architectures:
        with contextlib.suppress(Exception, Unmodelled):
            importlib.import_module("vllm.model_executor.models").ModelRegistry.models[architecture].load_model_cls()
    if processor_folder:
        with contextlib.suppress(Exception, Unmodelled):
            importlib.import_module("transformers").AutoProcessor.from_pretrained(processor_folder)
