"""This module prepares the target's engine and workers for the simulator, and attaches our observers and runners.

No file of the target's is edited. Its executors, engine loop, scheduler, workers and connectors are its own.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import vllm.config
from vllm.distributed import parallel_state, utils
from vllm.distributed.device_communicators import shm_broadcast
from vllm.model_executor.models import registry
from vllm.v1.engine import core
from vllm.v1.executor import multiproc_executor

from ascendsim.guest.compat import adapters, quantisation
from ascendsim.guest.engine import capacity, engine_core, growth, held_tokens
from ascendsim.guest.engine.device_memory import DeviceMemory
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import step_runner, wrapping
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.upstream import after, assign, assign_everywhere, patch, probe
from ascendsim.guest.instrument.wrapping import WARM_UP_CALLS, guard_worker
from ascendsim.guest.model import embeddings, expert_load, layers
from ascendsim.guest.model.costs import PassCosts
from ascendsim.guest.model.ledger import Ledger
from ascendsim.guest.npu import rotary
from ascendsim.guest.npu.device import npu
from ascendsim.guest.runners import follower, light, loras, real, steps
from ascendsim.guest.shims import message_queue
from ascendsim.guest.shims.distributed import collectives, followers, groups, issued
from ascendsim.guest.weights import loading
from ascendsim.guest.weights.moves import Moves
from ascendsim.protocol import services

_HOST_MEMORY_BYTES = 1 << 40
_RUNNER_CALLS = (*WARM_UP_CALLS, "execute_model", "sample_tokens", "execute_dummy_batch", "take_draft_token_ids")


def install() -> None:
    # Shared memory and native sockets between an instance's processes.
    message_queue.replace(shm_broadcast.MessageQueue)
    assign(utils, "stateless_init_torch_distributed_process_group", collectives.stateless_group)
    assign_everywhere("in_the_same_node_as", lambda group, source_rank=0: [True] * group.size())
    # vLLM inspects a model's class in a subprocess, to keep its own process from initialising the device.
    assign(registry, "_run_in_subprocess", pass_on)
    # Older releases hold their swap space against the host's memory, which is not this machine's.
    assign_everywhere("get_cpu_memory", lambda: _HOST_MEMORY_BYTES, optional=True)
    adapters.run_eplb_policy_in_place()
    expert_load.install()
    adapters.run_own_weight_loaders()
    torch.nn.modules.module.register_module_buffer_registration_hook(rotary.mark_table)
    npu.held_by_others = functools.partial(loop.call, services.Processes.held_by_others)
    # Observers.
    steps.watch_forward_context()
    capacity.watch_engine()
    after(core.EngineCoreProc, "__init__", held_tokens.hold_in)
    wrapping.guard_engine(core, engine_core.watch)
    wrapping.guard_worker_process(multiproc_executor)
    wrapping.guard_wrapper(multiproc_executor.WorkerWrapperBase, _watch_worker)
    wrapping.watch_connector_configs(vllm.config)


def _watch_worker(wrapper: Any) -> None:
    worker, device_memory = wrapper.worker, DeviceMemory()
    patch(worker, "load_model", functools.partial(_load_model, worker, device_memory))
    guard_worker(wrapper, functools.partial(_around, device_memory, Moves(worker)))


@contextlib.contextmanager
def _around(device_memory: DeviceMemory, moves: Moves, name: str, arguments: tuple[Any, ...]) -> Iterator[None]:
    context: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    moves.before_call(name)
    if name == "execute_model":
        growth.note_step(arguments[0])
    if name in ("execute_model", "sample_tokens"):
        context = steps.timed(name, arguments)
    elif name == "execute_dummy_batch" and run_spec().runner == "real":
        context = steps.idle()
    elif name in (*WARM_UP_CALLS, "wake_up"):  # A worker may capture its graphs again when it wakes.
        context = npu.warm_up()
    with context, followers.apart() if name in _RUNNER_CALLS else contextlib.nullcontext():
        yield
    issued.report()
    device_memory.after_call(name)


def _load_model(worker: Any, device_memory: DeviceMemory, load: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    follower.choose_runner()
    config, is_light = worker.vllm_config, run_spec().runner == "light"
    quantisation.describe_on_demand(config.quant_config)
    loading.install(config)
    if config.lora_config:
        loras.stand_in_for_files()
    npu.loading_weights = True
    with device_memory.loading(worker):
        load(*args, **kwargs)
    npu.loading_weights = False
    growth.watch(worker.model_runner)
    ranks, stages = (
        groups.of(each.cpu_group) for each in (parallel_state.get_tp_group(), parallel_state.get_pp_group())
    )
    ledger, costs = Ledger(ranks, stages), PassCosts(worker.model_runner)
    encoder_cache = None
    if config.model_config.is_multimodal_model and worker.model_runner.supports_mm_inputs and stages.index == 0:
        adapters.use_encoder_cache(worker.model_runner, encoder_cache := embeddings.EncoderCache())
    runner = (light.LightRunner if is_light else real.RealRunner)(worker, ledger, costs, encoder_cache)
    follower.share_memory_profile(worker)
    step_runner.wrap(worker)
    device_memory.watch_profile(worker.model_runner)

    def on_kv_cache(worker: Any) -> None:
        ledger.layers = layers.layers_of(worker.model_runner, worker.model_runner.kv_cache_config)
        costs.count_caches(ledger.model_layers)
        npu.races.groups_share_pages = len({layer.spec.group for layer in ledger.layers}) > 1
        runner.on_kv_cache()
        device_memory.count_cache(ledger.layers)
        probe(ctypes.CDLL(None), "malloc_trim", lambda pad: 0)(0)  # what building the model left behind

    after(worker, "initialize_from_config", on_kv_cache)
