"""These wrappers watch the target's methods, and do not change what the methods do."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ascendsim.guest.instrument import attribution, extra_config
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.upstream import after, assign, probe, require

Around = Callable[[str, tuple[Any, ...]], AbstractContextManager[Any]]  # given a call's name and arguments
WARM_UP_CALLS = ("determine_available_memory", "compile_or_warm_up_model")
_ENGINES_OWN_CALLS = (
    "init_device", "load_model", "get_kv_cache_spec", "initialize_from_config", *WARM_UP_CALLS,
    "execute_model", "sample_tokens", "execute_dummy_batch", "take_draft_token_ids",
)  # fmt: skip


def make_fatal(owner: object, *names: str) -> None:
    """End the instance if one of these methods raises, and report that exception."""
    for name in names:
        require(owner, name)
        assign(owner, name, attribution.fatal_on_error(getattr(owner, name)))


def guard_engine(core: Any, on_start: Callable[[Any], None]) -> None:
    """Catch the exceptions of each engine core, and give it to `on_start`. `core` is vLLM's module of that name."""
    after(core.EngineCore, "__init__", on_start)
    make_fatal(core.EngineCoreProc, "__init__")
    # Each subclass, such as the data-parallel one, has a loop of its own.
    after(core.EngineCoreProc, "__init__", lambda engine: make_fatal(engine, "run_busy_loop"))


def guard_worker_process(executor: Any) -> None:
    """Catch the exceptions of a worker's start. `executor` is vLLM's module `multiproc_executor`."""
    make_fatal(executor.WorkerProc, "__init__")


def guard_wrapper(kind: type, on_worker: Callable[[Any], None]) -> None:
    """Catch the exceptions of `WorkerWrapperBase.init_worker`, and give the wrapper to `on_worker` afterwards."""
    after(kind, "init_worker", on_worker)
    make_fatal(kind, "init_worker")


def watch_connector_configs(config: Any) -> None:
    """See which keys of the connectors' extra configs are read. `config` is the module `vllm.config`."""
    for name in ("KVTransferConfig", "ECTransferConfig"):
        if kind := probe(config, name):
            after(kind, "__post_init__", extra_config.watch)


def guard_worker(wrapper: Any, around: Around) -> None:
    """Catch the exceptions of each call of a worker. They would reach the worker's engine only as text."""
    worker = wrapper.worker
    require(worker, "execute_model", *WARM_UP_CALLS)  # `around` knows these calls by their names.
    for name in ("sample_tokens", "execute_dummy_batch"):
        probe(worker, name)
    for name in {*dir(type(wrapper)), *dir(type(worker))}:
        holder = wrapper if hasattr(type(wrapper), name) else worker
        if not name.startswith("_") and inspect.isfunction(inspect.getattr_static(holder, name)):
            setattr(wrapper, name, _guarded(wrapper, holder, name, around))


def _guarded(wrapper: Any, holder: Any, name: str, around: Around) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        method = getattr(type(wrapper), name).__get__(wrapper) if holder is wrapper else getattr(holder, name)
        with around(name, (*args, *kwargs.values())):
            return pass_on(method, *args, **kwargs)

    def call_for_a_client(*args: Any, **kwargs: Any) -> Any:
        """A client may expect the error of a call that it has asked for, and the engine survives that error."""
        try:
            return call(*args, **kwargs)
        except Exception as error:
            attribution.check_for_gap(error)
            raise

    if run_spec().has_own_clients and name not in _ENGINES_OWN_CALLS:
        return call_for_a_client
    return attribution.fatal_on_error(call)
