"""These hooks make an instance of each engine that a program starts, with a model that has no weights."""

import dataclasses
import json
import os
from typing import Any

from vllm.engine import arg_utils
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.core import EngineCore
from vllm.v1.engine.llm_engine import LLMEngine

from ascendsim.events import InstanceReady
from ascendsim.guest.compat import arguments
from ascendsim.guest.engine.request_log import RequestLog
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import assign, has, patch, probe
from ascendsim.guest.program import hub, patches, user_code
from ascendsim.protocol import services
from ascendsim.protocol.messages import RunSpec

# These arguments decide the model's files, or what the instance is meant to do.
_TOLD = (
    "speculative_config", "quantization", "hf_overrides", "kv_transfer_config", "ec_transfer_config",
    "kv_cache_memory_bytes", "num_gpu_blocks_override",
)  # fmt: skip
_PLAIN_LOADERS = ("auto", "dummy", "hf", "safetensors", "pt")

_configured: list[tuple[Any, int, RunSpec]] = []  # Each config has a number with the coordinator.
_has_core = False


def _as_json(value: Any) -> Any:
    def plain(each: Any) -> Any:
        return vars(each) if dataclasses.is_dataclass(each) else str(each)

    return json.loads(json.dumps(value, default=plain))


def _located(name: str) -> str:
    path = os.path.abspath(os.path.expanduser(name))
    return hub.name_in(name) or (path if os.path.exists(path) else name)


def _told(args: Any) -> dict[str, Any]:
    values = {name.replace("_", "-"): vars(args).get(name) for name in _TOLD}
    told = {name: _as_json(value) for name, value in values.items() if value and not callable(value)}
    if isinstance(draft := told.get("speculative-config", {}).get("model"), str):
        told["speculative-config"]["model"] = _located(draft)
    return told


def _use_model(args: Any, folder: str) -> None:
    """Point the arguments at the model's folder. Clients still know the model by the name that it was given."""
    assign(args, "served_model_name", args.served_model_name or hub.name_in(args.model) or args.model)
    if args.tokenizer in (None, args.model):
        assign(args, "tokenizer", None)
    assign(args, "model", folder)
    assign(args, "model_loader_extra_config", {})
    if args.tokenizer_mode == "auto" and has(args, "renderer_num_workers"):
        assign(args, "tokenizer_mode", "hf")  # Some models have a tokenizer of their own kind, which is code.
    if os.path.isdir(f"{folder}/draft"):
        assign(args, "speculative_config", args.speculative_config | {"model": f"{folder}/draft"})


def _create_engine_config(create: Any, args: Any, *more: Any, **options: Any) -> Any:
    if "ray" in (args.distributed_executor_backend, probe(args, "data_parallel_backend")):
        unsupported("Ray")
    if args.load_format not in _PLAIN_LOADERS:
        unsupported(f"the weight loader {args.load_format}")
    answer = loop.call(services.Programs.configure, _located(str(args.model)), _told(args), user_code.inherited())
    if isinstance(answer, str):
        unsupported(answer)
    number, run = answer
    this_process().spec = dataclasses.replace(this_process().spec, run=run)
    _use_model(args, run.model_folder)
    attribution.begin_configuring()
    try:
        config = create(args, *more, **options)
    except Exception as error:
        _launch(number, run)
        attribution.report_once(error)
        raise
    finally:
        attribution.end_configuring()
    _configured.append((config, number, run))
    if options.get("headless"):  # Its engines report to another instance, which has the frontend.
        _begin(config)
        _report_ready(config)
    return config


def _launch(number: int, run: RunSpec) -> None:
    instance = loop.call(services.Programs.launch_instance, number)
    this_process().spec = dataclasses.replace(this_process().spec, instance=instance, run=run)


def _begin(config: Any) -> None:
    """Make an instance for a config. A program may have copied the config, so its model's folder also counts."""
    if _has_core:  # We keep that core, and so its memory on the device.
        unsupported("a further engine of a process that has run an engine core itself")
    same_model = [each for each in _configured if each[2].model_folder == config.model_config.model]
    if not same_model:
        unsupported("an engine whose config was not made by EngineArgs")
    _, number, run = next((each for each in same_model if each[0] is config), same_model[-1])
    _launch(number, run)
    arguments.check_modelled(config)


def _report_ready(config: Any) -> None:
    cache = config.cache_config
    loop.emit(InstanceReady, this_process().spec.instance, cache.block_size or 1, cache.num_gpu_blocks or 0)


def _start_engine(start: Any, engine: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
    _begin(vllm_config)
    attribution.fatal_on_error(start)(engine, vllm_config, *args, **kwargs)
    RequestLog(engine)
    if not _has_core:
        patches.note_if_any()
    _report_ready(engine.vllm_config)


def _start_core(start: Any, *args: Any, **kwargs: Any) -> None:
    global _has_core
    _has_core = True
    start(*args, **kwargs)


def has_core() -> bool:
    """Return whether an engine core runs in this process of the program."""
    return _has_core


def install() -> None:
    patch(EngineCore, "__init__", _start_core)
    if has(arg_utils, "get_model_path"):  # Offline, vLLM would forget the model's name.
        assign(arg_utils, "get_model_path", lambda model, revision=None: model)
    patch(arg_utils.EngineArgs, "create_engine_config", _create_engine_config)
    patch(LLMEngine, "__init__", _start_engine)
    patch(AsyncLLM, "__init__", _start_engine)
