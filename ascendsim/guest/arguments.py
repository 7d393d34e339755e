"""Takes an instance's arguments through the target's own `vllm serve` parser and config checks."""

import functools
import json
from collections.abc import Mapping
from typing import Any, NoReturn

from ascendsim.guest import adapters, blame, kernel
from ascendsim.guest.gaps import gap

# There are no weights and no tokenizer. These come last, so they win.
_FORCED = ("--load-format", "dummy", "--skip-tokenizer-init")


def _refuse(message: str) -> NoReturn:
    raise blame.RefusalError(f"vllm serve: error: {message}")


@functools.cache
def parser() -> Any:
    module = adapters.serve_arguments()
    made = module.make_arg_parser(module.FlexibleArgumentParser(prog="vllm serve"))
    made.error = _refuse
    return made


def _words(args: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in args.items():
        flag = name if name.startswith("-") else f"--{name}"
        if value is False and f"--no-{name}" in parser()._option_string_actions:
            words.append(f"--no-{name}")
        elif value is True:
            words.append(flag)
        elif value is not None and value is not False:
            items = value if isinstance(value, list) else [value]
            words += [flag, *(json.dumps(item) if isinstance(item, dict | list) else str(item) for item in items)]
    return words


def configure(args: Mapping[str, Any]) -> tuple[Any, Any]:
    """The parsed arguments, and the VllmConfig."""
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext

    blame.configuring = True
    parsed = parser().parse_args([kernel.spec.run.model_folder, *_words(args), *_FORCED])
    parsed.model = parsed.model_tag
    adapters.serve_arguments().validate_parsed_serve_args(parsed)
    config = AsyncEngineArgs.from_cli_args(parsed).create_engine_config(usage_context=UsageContext.OPENAI_API_SERVER)
    blame.configuring = False
    _check_modelled(parsed, config)
    return parsed, config


def _check_modelled(parsed: Any, config: Any) -> None:
    parallel, model = config.parallel_config, config.model_config
    context_ranks = (getattr(parallel, f"{stage}_context_parallel_size", 1) for stage in ("prefill", "decode"))
    lacking = {
        "data parallelism": parallel.data_parallel_size > 1,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "context parallelism": max(context_ranks) > 1,
        "an instance that spans hosts": getattr(parallel, "nnodes", 1) > 1 or parsed.headless,
        f"the executor {parallel.distributed_executor_backend}": parallel.distributed_executor_backend
        not in ("uni", "mp"),
        "speculative decoding": config.speculative_config,
        "quantised weights": model.quantization,
        "multimodal models": model.is_multimodal_model,
        "multi-head latent attention": model.use_mla,
        "models that do not generate text": model.runner_type != "generate",
    }
    for what, needed in lacking.items():
        if needed:
            gap(what)
