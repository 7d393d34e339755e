"""Every place where we reach into the target at run time, other than the model's (`runners/real.py`).

No file of the target's is edited. Its executors, engine loop, scheduler, workers and connectors are its own.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from vllm.distributed import parallel_state
from vllm.distributed.device_communicators import shm_broadcast
from vllm.model_executor.models import registry
from vllm.v1.engine.core import EngineCore, EngineCoreProc

from ascendsim.events import DeviceClaimed
from ascendsim.guest import adapters, blame, kernel, message_queue, probe
from ascendsim.guest.npu import hashed_model, memory, streams, torch_api
from ascendsim.guest.runners import light, real


def install() -> None:
    # Shared memory between an instance's processes.
    message_queue.replace(shm_broadcast.MessageQueue)
    parallel_state.in_the_same_node_as = lambda group, source_rank=0: [True] * group.size()
    # vLLM inspects a model's class in a subprocess, to keep its own process from initialising the device.
    registry._run_in_subprocess = lambda function: function()
    # Observers.
    wrapper = adapters.worker_wrapper()
    _after(EngineCore, "__init__", probe.watch)
    _after(wrapper, "init_worker", _watch_worker)
    for owner, name in (
        (EngineCoreProc, "__init__"),
        (EngineCoreProc, "run_busy_loop"),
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
    _after(worker, "load_model", _attach_runner)
    _after(worker, "initialize_from_config", _claim_device)

    # A worker's exception reaches its engine only as text, so it is caught on the way out of each call.
    for name in {*dir(type(wrapper)), *dir(type(worker))}:
        holder = wrapper if hasattr(type(wrapper), name) else worker
        if not name.startswith("_") and inspect.isfunction(inspect.getattr_static(holder, name)):
            setattr(wrapper, name, _guarded(wrapper, holder, name))


def _guarded(wrapper: Any, holder: Any, name: str) -> Callable[..., Any]:
    dummy_batches = name in ("determine_available_memory", "compile_or_warm_up_model")

    @blame.fatal_on_error
    @blame.transparent
    def call(*args: Any, **kwargs: Any) -> Any:
        method = getattr(type(wrapper), name).__get__(wrapper) if holder is wrapper else getattr(holder, name)
        if not dummy_batches:
            return method(*args, **kwargs)
        streams.warming_up = True
        result = method(*args, **kwargs)
        streams.warming_up = False
        return result

    return call


def _attach_runner(worker: Any) -> None:
    weights = list(worker.model_runner.get_model().parameters())
    hashed_model.model = hashed_model.HashedModel(parallel_state.get_tp_group(), weights)
    (light if kernel.spec.run.runner == "light" else real).attach(worker, hashed_model.model)


def _claim_device(worker: Any) -> None:
    spec, device = kernel.spec, torch_api.visible_devices()[memory.device_index]
    kernel.emit(DeviceClaimed, spec.instance, spec.host, device, memory.allocated_bytes, spec.run.device.hbm_bytes)
