"""This module holds all that differs between releases. Each function looks for a feature, never for a version."""

import copy
import functools
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from ascendsim.guest.instrument import import_hooks, imports, locations
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.unsupported import Bundle, unsupported
from ascendsim.guest.instrument.upstream import assign, assign_everywhere, has, patch, probe, require
from ascendsim.protocol import oracle
from ascendsim.protocol.messages import TargetSpec
from ascendsim.protocol.request_ids import request_number

_CHIPS = {"A2": "ASCEND910B1", "A3": "ASCEND910_9391", "A5": "ASCEND950", "_310P": "ASCEND310P3"}


def accepting(function: Callable[..., Any], **candidates: Any) -> dict[str, Any]:
    """Return those of the keyword arguments that the function has a parameter for."""
    parameters = _parameters_of(function.__func__ if inspect.ismethod(function) else function)
    return {name: value for name, value in candidates.items() if name in parameters}


@functools.cache
def _parameters_of(function: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(function).parameters)


def file_defining(function: str, *patterns: str) -> tuple[Path, str]:
    """Return the file that defines a function, and its module's name.

    vLLM often moves modules, but seldom renames functions.
    """
    for folder in map(Path, locations.target_folders()):
        for pattern in patterns:
            for file in sorted(folder.glob(pattern)):
                if folder.name == "vllm" and f"\ndef {function}(" in file.read_text(errors="replace"):
                    module_path = file.relative_to(folder.parent).with_suffix("")
                    return file, ".".join(module_path.parts)
    unsupported(f"a vLLM without {function}()")


def tool_parsers() -> Any:
    """Return vLLM's registry of tool parsers."""
    homes = "vllm.tool_parsers", "vllm.entrypoints.openai.tool_parsers"
    return importlib.import_module(next(filter(importlib.util.find_spec, homes))).ToolParserManager


def serve_arguments() -> Any:
    """Return the module with `make_arg_parser` and `validate_parsed_serve_args`."""
    _, module = file_defining("make_arg_parser", "entrypoints/**/cli_args.py", "entrypoints/**/*.py")
    return importlib.import_module(module)


def worker_module() -> str:
    """Return the name of the module that has vllm-ascend's worker."""
    if importlib.util.find_spec("vllm_ascend.worker.worker_v1"):
        return "vllm_ascend.worker.worker_v1"
    return "vllm_ascend.worker.worker"


def stand_in_for_the_build(spec: TargetSpec) -> None:
    """Provide the modules that building the target would have written."""
    build_info = _build_info(spec.packages["vllm_ascend"], spec.generation)
    imports.generate("vllm_ascend._build_info", build_info)
    if not Path(spec.packages["vllm"], "_version.py").exists():
        numbers = tuple(int(part) if part.isdecimal() else part for part in spec.vllm_version.split("."))
        version = {"__version__": spec.vllm_version, "__version_tuple__": numbers}
        imports.generate("vllm._version", version)


def _build_info(ascend_folder: str, generation: str) -> dict[str, Any]:
    """Return what setup.py would have written for this generation of device."""
    utils = Path(ascend_folder, "utils.py")
    device_type = generation
    names_types_by_chip = utils.is_file() and "    _910B = " in utils.read_text(errors="replace")
    if names_types_by_chip:
        device_type = {"A2": "_910B", "A3": "_910_93"}.get(generation, generation)
    return {
        "__device_type__": device_type,
        "__soc_version__": _CHIPS[generation],
        "__sleep_mode_enabled__": True,
    }


def engine_client(config: Any) -> Any:
    """Start the engine core, as the API server's own client does."""
    from vllm.v1.engine.core_client import EngineCoreClient
    from vllm.v1.executor.abstract import Executor

    return EngineCoreClient.make_async_mp_client(config, Executor.get_class(config), False)


def run_headless(parsed: Any) -> None:
    """Run vLLM's own function for `vllm serve --headless`, without importing its module."""
    # That module also imports the whole HTTP server, which the runtime has no packages for.
    file, module = file_defining("run_headless", "entrypoints/cli/serve.py", "entrypoints/**/*.py")
    imports.one_function("run_headless", file, module)(parsed)


def registered_connectors() -> list[tuple[str, str, str | None]]:
    """Return the kind, the name and the module of each registered connector."""
    found = []
    for kind in ("kv", "ec"):
        if importlib.util.find_spec(f"vllm.distributed.{kind}_transfer"):
            module = importlib.import_module(f"vllm.distributed.{kind}_transfer.{kind}_connector.factory")
            factory = getattr(module, f"{kind.upper()}ConnectorFactory")
            for name, loader in factory._registry.items():
                module_path = inspect.getclosurevars(loader).nonlocals.get("module_path")
                found.append((kind, name, module_path))
    return found


def request_maker(config: Any, tasks: tuple[str, ...]) -> Callable[..., Any]:
    """Return a function that builds an EngineCoreRequest, with the API server's own checks and request ids."""
    try:
        from vllm.v1.engine.input_processor import InputProcessor
    except ModuleNotFoundError as missing:
        if missing.name != "vllm.v1.engine.input_processor":
            raise
        from vllm.v1.engine.processor import Processor as InputProcessor

    if accepting(InputProcessor, tokenizer=None):
        processor = InputProcessor(config, tokenizer=_tokenizer(config))
    else:
        processor = InputProcessor(config)
    options = accepting(processor.process_inputs, supported_tasks=tasks)
    # The renderer marks a prompt that it has tokenised, and only those are taken without a warning.
    marks = {"type": "token"} if options else {}

    def make(request_id: str, prompt: dict[str, Any], sampling: Any, priority: int, lora: Any) -> Any:
        if "multi_modal_data" not in prompt:
            prompt = marks | prompt
        elif marks and has(processor, "renderer"):
            [prompt] = processor.renderer.render_cmpl([prompt])
        made = processor.process_inputs(request_id, prompt, sampling, lora_request=lora, priority=priority, **options)
        request = made[-1] if isinstance(made, tuple) else made
        if has(processor, "assign_request_id"):
            processor.assign_request_id(request)
        return request

    return make


def _tokenizer(config: Any) -> Any:
    """Return the tokenizer for an older input processor. Newer ones do not take one."""
    if config.model_config.skip_tokenizer_init:
        return None
    _, module = file_defining("get_tokenizer", "tokenizers/*.py", "transformers_utils/*.py")
    return importlib.import_module(module).get_tokenizer(config.model_config.tokenizer)


def has_choices(sampling: Any) -> bool:
    """Return whether a request's parameters decide some of its tokens, so that the oracle cannot."""
    names = "structured_outputs", "trace_decode_token_ids", "allowed_token_ids"
    return oracle.ANSWER in (probe(sampling, "extra_args") or {}) or any(probe(sampling, name) for name in names)


def tokens_of(output: Any) -> list[int]:
    """Return the new tokens of an EngineCoreOutput. The output of a pooling model stands for one."""
    if output.pooling_output is not None:
        return [oracle.token_in(output.pooling_output)]
    return list(map(int, output.new_token_ids))


def is_rejection(error: Exception) -> bool:
    """Return whether the API server would answer 400."""
    return isinstance(error, ValueError) or any("Validation" in base.__name__ for base in type(error).__mro__)


def bypass_compiler(model: Any) -> bool:
    """Turn torch.compile off for the model. Return whether there was anything to compile."""
    compiled = [module for module in model.modules() if probe(module, "do_not_compile", True) is False]
    for module in compiled:
        assign(module, "do_not_compile", True)
    if compiled:  # Otherwise model runner V2 would refuse piecewise graphs, or do without them.
        assign_everywhere("has_compiled_submodule", lambda model: True, optional=True)
    return bool(compiled)


def rank_group(kind: str) -> Any:
    """Return vLLM's group of a kind, such as "tp"."""
    return getattr(importlib.import_module("vllm.distributed.parallel_state"), f"get_{kind}_group")()


def runner_output(request_ids: list[str], sampled: list[list[int]]) -> Any:
    """Return a ModelRunnerOutput with these sampled tokens. It gets only the fields that this release has."""
    from vllm.v1.outputs import ModelRunnerOutput

    fields = {
        "req_ids": request_ids,
        "req_id_to_index": {name: index for index, name in enumerate(request_ids)},
        "sampled_token_ids": sampled,
        "logprobs": None,
        "prompt_logprobs_dict": {},
        "pooler_output": [],
    }
    output = ModelRunnerOutput(**accepting(ModelRunnerOutput, **fields))
    require(output, "req_ids", "sampled_token_ids")
    probe(output, "req_id_to_index")
    return output


def no_compilation_time() -> Any:
    """Return what a worker reports after a warm-up that compiled nothing, in this release's form."""
    from vllm.v1.worker import worker_base

    times = probe(worker_base, "CompilationTimes")
    return times(0.0, 0.0) if times else 0.0


def attending(connector: Any) -> AbstractContextManager[Any]:
    """Tell a connector what vllm-ascend's attention tells it between writing a layer's KV and reading it."""
    if has(connector, "on_kv_cache_written"):
        connector.on_kv_cache_written("")
    attention = sys.modules.get("vllm_ascend.attention.attention_v1")
    record_start = probe(attention, "record_attention_compute_start", lambda: None)
    record_start()
    transfer_window = probe(attention, "attention_transfer_window", nullcontext)
    return transfer_window()


def override_kernels_once() -> None:
    """Replace the target's Triton kernels once, in the fork server.

    Otherwise every worker would search every module.
    """
    platform = type(importlib.import_module("vllm.platforms").current_platform)
    if has(platform, "register_triton_kernel_overrides"):
        platform.register_triton_kernel_overrides()
        assign(platform, "register_triton_kernel_overrides", staticmethod(lambda: None))


def attention_metadata() -> Any:
    """Return the part of the attention metadata that connectors read."""
    event = importlib.import_module("torch").npu.Event()
    event.record()
    return Bundle(reshape_cache_event=event)


def use_encoder_cache(runner: Any, cache: dict[str, Any]) -> None:
    """Give the runner this encoder cache in place of its own. Its EC connector may hold the cache too."""
    if isinstance(runner.encoder_cache, dict):
        assign(runner, "encoder_cache", cache)
        return
    assign(runner.encoder_cache, "encoder_outputs", cache)
    if has(probe(runner, "ec_connector"), "encoder_cache"):
        assign(runner.ec_connector, "encoder_cache", cache)


def blocks_in_use(scheduler: Any) -> int:
    """Count the KV blocks in use, leaving out the driver's settling requests."""
    manager = scheduler.kv_cache_manager
    pool = manager.block_pool
    settling = [name for name in list(scheduler.requests) if (request_number(name) or 0) < 0]
    settling_blocks = 0
    for name in settling:
        settling_blocks += sum(len(group) for group in manager.get_block_ids(name))
    return pool.num_gpu_blocks - 1 - pool.get_num_free_blocks() - settling_blocks  # One block is the null block.


def waits_for_a_step(scheduler: Any) -> bool:
    """Return whether an idle scheduler keeps finished requests. Old ones hear from their connector only in a step."""
    return bool(scheduler.requests) and not scheduler.has_requests()


def concurrency(vllm_config: Any, kv_cache_config: Any, tokens: int) -> float:
    """Return how many requests of `tokens` tokens the KV cache holds, by vLLM's own count."""
    from vllm.v1.core.kv_cache_utils import get_max_concurrency_for_kv_cache_config

    config = copy.copy(vllm_config)
    config.model_config = copy.copy(config.model_config)
    assign(config.model_config, "max_model_len", tokens)
    return float(inspect.unwrap(get_max_concurrency_for_kv_cache_config)(config, kv_cache_config))


def prefix_cache(scheduler: Any) -> tuple[list[bytes], list[Any]]:
    """Return the hashes of the cached blocks, and the KV events that wait for the next step."""
    from vllm.v1.core.kv_cache_utils import get_block_hash

    pool = scheduler.kv_cache_manager.block_pool
    table = pool.cached_block_hash_to_block
    return [get_block_hash(key) for key in probe(table, "_cache", table)], pool.kv_event_queue


def known_tokens(new_request: Any) -> Any:
    """Return the tokens of a scheduler's NewRequestData. Model runner V2 is sent a resumed request as a new one."""
    known = probe(new_request, "prefill_token_ids")
    return new_request.prompt_token_ids if known is None else known


def state_checkpoint(config: Any, layer: Any, done: int, length: int) -> int | None:
    """Return after how many tokens a prefill must also keep its recurrent state, by vLLM's own rule."""
    cache = config.cache_config
    if not cache.enable_prefix_caching or cache.cache_hit_alignment_tokens is None:
        return None
    rule = importlib.import_module("vllm.model_executor.layers.mamba.checkpoint").compute_mamba_prefill_checkpoints
    alignments = layer.checkpoint_alignment, cache.cache_hit_alignment_tokens, config.num_hash_lookahead_tokens
    [offset], _ = rule([length], [length - done], cache.hash_block_size, layer.block_size, *alignments)
    return done + offset if offset else None


def run_own_weight_loaders() -> None:
    """Let the dummy loader call the target's own weight loaders, because some of them reshape their weight."""
    import torch
    from vllm.model_executor.layers.linear import ColumnParallelLinear
    from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

    def load_linear_weight(layer: Any) -> None:
        has_own_loader = isinstance(layer, ColumnParallelLinear) and "weight_loader" in vars(type(layer))
        if not has_own_loader or not type(layer).__module__.startswith("vllm_ascend"):
            return
        if len(layer.output_partition_sizes) != 1:
            return
        weight = probe(layer, "weight")
        if weight is not None and weight.shape == (layer.output_size_per_partition, layer.input_size):
            whole = torch.empty(layer.output_size, layer.input_size, dtype=weight.dtype, device=weight.device)
            layer.weight_loader(weight, whole)

    def load_kv_scales(layer: Any) -> None:
        for name, scale in layer.named_parameters(recurse=False):
            if re.fullmatch("[kv]_cache_(scale|offset)", name) and has(scale, "weight_loader"):
                channels = run_spec().shape.kv_heads * run_spec().shape.head_size  # 8-bit KV has a scale for each.
                scale.weight_loader(scale, torch.empty(channels, dtype=scale.dtype, device=scale.device))

    def load_weights(load: Any, loader: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        load(loader, model, *args, **kwargs)
        for layer in model.modules():
            load_linear_weight(layer)
            load_kv_scales(layer)

    patch(DummyModelLoader, "load_weights", load_weights)


def run_eplb_policy_in_place() -> None:
    """Let EPLB's thread call its policy itself. The target starts other programs for that, to stay clear of the GIL."""

    def hold(process: Any, policy: Any, *options: Any) -> None:
        process.rebalance_experts = policy.rebalance_experts
        process.close = lambda: None

    def for_vllm(module: Any) -> None:
        assign(module.EplbPolicyProcess, "__init__", hold)

    def for_stair(module: Any) -> None:
        if plan := probe(module.StairEplbPolicy, "plan_rebalance"):
            assign(module.StairEplbPolicy, "_plan_in_subprocess", plan)

    import_hooks.after("vllm.distributed.eplb.policy_process", for_vllm)
    import_hooks.after("vllm_ascend.distributed.eplb.policy.stair", for_stair)
