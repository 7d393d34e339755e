"""Every place where we reach into the target at run time, other than the model's (`runners/real.py`).

No file of the target's is edited. Its executors, engine loop, scheduler, workers and connectors are its own.
"""

import contextlib
import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any

import vllm.config
from vllm.distributed import parallel_state, utils
from vllm.distributed.device_communicators import shm_broadcast
from vllm.model_executor.models import registry
from vllm.v1.engine.core import EngineCore, EngineCoreProc
from vllm.v1.executor.multiproc_executor import WorkerProc

from ascendsim.events import DeviceClaimed
from ascendsim.guest import adapters, blame, extra_config, kernel, message_queue, probe, steps
from ascendsim.guest.npu import collectives, groups, hashed_model, memory, streams, timeline, torch_api
from ascendsim.guest.runners import embeddings, light, real


def install() -> None:
    # Shared memory and native sockets between an instance's processes.
    message_queue.replace(shm_broadcast.MessageQueue)
    utils.stateless_init_torch_distributed_process_group = collectives.stateless_group
    parallel_state.in_the_same_node_as = lambda group, source_rank=0: [True] * group.size()
    # vLLM inspects a model's class in a subprocess, to keep its own process from initialising the device.
    registry._run_in_subprocess = lambda function: function()
    # Observers.
    wrapper = adapters.worker_wrapper()
    steps.watch_forward_context()
    _after(EngineCore, "__init__", probe.watch)
    _after(wrapper, "init_worker", _watch_worker)
    for config in (getattr(vllm.config, name, None) for name in ("KVTransferConfig", "ECTransferConfig")):
        if config:
            _after(config, "__post_init__", extra_config.watch)
    for owner, name in (
        (EngineCoreProc, "__init__"),
        (EngineCoreProc, "run_busy_loop"),
        (WorkerProc, "__init__"),
        (wrapper, "init_worker"),
    ):
        setattr(owner, name, blame.fatal_on_error(getattr(owner, name)))


def _after(owner: Any, name: str, then: Callable[[Any], None]) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    @blame.transparent
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        then(args[0] if isinstance(owner, type) else owner)
        return result

    setattr(owner, name, wrapped)


def _watch_worker(wrapper: Any) -> None:
    worker = wrapper.worker
    worker.load_model = functools.partial(_load_model, worker, worker.load_model)
    _after(worker, "initialize_from_config", _on_kv_cache)

    # A worker's exception reaches its engine only as text, so it is caught on the way out of each call.
    for name in {*dir(type(wrapper)), *dir(type(worker))}:
        holder = wrapper if hasattr(type(wrapper), name) else worker
        if not name.startswith("_") and inspect.isfunction(inspect.getattr_static(holder, name)):
            setattr(wrapper, name, _guarded(wrapper, holder, name))


def _guarded(wrapper: Any, holder: Any, name: str) -> Callable[..., Any]:
    dummy_batches = name in ("determine_available_memory", "compile_or_warm_up_model")
    dummy_batches |= name == "execute_dummy_batch" and kernel.spec.run.runner == "real"

    @blame.fatal_on_error
    @blame.transparent
    def call(*args: Any, **kwargs: Any) -> Any:
        method = getattr(type(wrapper), name).__get__(wrapper) if holder is wrapper else getattr(holder, name)
        if name in ("execute_model", "sample_tokens"):
            with steps.timed(name, (*args, *kwargs.values())):
                return method(*args, **kwargs)
        if not dummy_batches:
            return method(*args, **kwargs)
        stepping, timeline.stepping, streams.warming_up = timeline.stepping, False, True
        result = method(*args, **kwargs)
        timeline.stepping, streams.warming_up = stepping, False
        return result

    return call


@blame.transparent
def _load_model(worker: Any, load: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    config, is_light = worker.vllm_config, kernel.spec.run.runner == "light"
    with light.loading(worker) if is_light else contextlib.nullcontext():
        load(*args, **kwargs)
    ranks, stages = (
        groups.of(each.cpu_group) for each in (parallel_state.get_tp_group(), parallel_state.get_pp_group())
    )
    layers = config.model_config.get_num_layers(config.parallel_config)
    hashed_model.model = hashed_model.HashedModel(ranks, stages, layers, _weights(worker))
    encoder_cache = None
    if config.model_config.is_multimodal_model and worker.model_runner.supports_mm_inputs and stages.index == 0:
        adapters.use_encoder_cache(worker.model_runner, encoder_cache := embeddings.EncoderCache())
    (light if is_light else real).attach(worker, hashed_model.model, encoder_cache)


def _weights(worker: Any) -> hashed_model.Weights:
    config, named = worker.vllm_config, dict(worker.model_runner.get_model().named_parameters())
    tables = [weight.numel() for name, weight in named.items() if "embed_tokens" in name or "lm_head" in name]
    weights = list(named.values())
    text = config.model_config.hf_text_config
    experts = getattr(text, "n_routed_experts", None) or getattr(text, "num_experts", None)
    routed = sum(weight.numel() for weight in weights if weight.dim() == 3) if experts else 0
    share = getattr(text, "num_experts_per_tok", 1) / (experts or 1)
    bytes_each = kernel.spec.run.weight_bits / 8 if config.quant_config else config.model_config.dtype.itemsize
    dense = sum(weight.numel() for weight in weights) - routed - sum(tables)
    return hashed_model.Weights(dense, max(tables, default=0), routed, min(share, 1), bytes_each)


def _on_kv_cache(worker: Any) -> None:
    spec, device = kernel.spec, torch_api.physical_device()
    kernel.emit(DeviceClaimed, spec.instance, spec.host, device, memory.allocated_bytes, spec.run.device.usable_bytes)
    steps.watch_connector()
    getattr(ctypes.CDLL(None), "malloc_trim", lambda pad: 0)(0)  # what building the model left behind
