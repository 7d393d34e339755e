"""A run sets aside the flags that name parsers, tokenizers and loaders. Here those names meet the target's registries.

The target's own functions raise the errors. A name that is registered is not loaded, because that may need the weights.
"""

import copy
import importlib
import importlib.util
import re
from types import SimpleNamespace
from typing import Any

from ascendsim.guest.compat import adapters
from ascendsim.guest.instrument import imports
from ascendsim.guest.instrument.upstream import has, probe

_LAUNCHERS = ("run_server", "run_headless", "run_multi_api_server", "run_dp_supervisor")
_RESOLVED_MODES = ("auto", "slow", "custom")  # vLLM turns these into other tokenizer modes before it looks them up.
_FILE_NAME = re.compile(r"[^{}\n]*[/.][^{}\n]*")


def check_names(parsed: Any) -> None:
    """Raise what the real server raises as it starts, for a name that it does not know."""
    parsed = copy.copy(parsed)
    if _FILE_NAME.fullmatch(parsed.chat_template or ""):
        parsed.chat_template = None  # The file is on the server.
    parsed.grpc_port = None  # It needs a variable that is set aside too.
    adapters.serve_arguments().validate_parsed_serve_args(parsed)
    if not parsed.headless:
        _check_parsers(parsed)
    _check_tokenizer_mode(str(parsed.tokenizer_mode).lower())
    _check_load_format(str(parsed.load_format).lower())
    _check_way_of_serving(parsed)


def _check_parsers(parsed: Any) -> None:
    """Check the names of the parsers, except where a plugin may register more."""
    outputs = copy.copy(parsed.structured_outputs_config)
    parsed.structured_outputs_config = outputs
    outputs.reasoning_parser = parsed.reasoning_parser or outputs.reasoning_parser
    if probe(parsed, "reasoning_parser_plugin", "") or probe(outputs, "reasoning_parser_plugin", ""):
        outputs.reasoning_parser = ""
    if parsed.tool_parser_plugin:
        parsed.enable_auto_tool_choice = False
    if parsed.enable_auto_tool_choice or outputs.reasoning_parser:
        name = "validate_api_server_args"
        file, module = adapters.file_defining(name, "entrypoints/**/*.py")
        validate = imports.one_function(name, file, module)
        validate(parsed)


def _check_tokenizer_mode(mode: str) -> None:
    # Where there is no such registry, the parser itself lists the modes.
    if mode in _RESOLVED_MODES or not importlib.util.find_spec("vllm.tokenizers"):
        return
    registry = importlib.import_module("vllm.tokenizers.registry").TokenizerRegistry
    if has(registry, "REGISTRY"):
        known, look_up = registry.REGISTRY, registry.get_tokenizer
    else:
        known, look_up = registry.tokenizers, registry.load_tokenizer_cls
    if mode not in known:
        look_up(mode)


def _check_load_format(name: str) -> None:
    loaders = importlib.import_module("vllm.model_executor.model_loader")
    if name not in loaders._LOAD_FORMAT_TO_MODEL_LOADER:
        loaders.get_model_loader(SimpleNamespace(load_format=name))


def _check_way_of_serving(parsed: Any) -> None:
    """Let `vllm serve` choose how to serve, which it refuses for some flags. What it chooses is not started."""

    def skip(*args: Any) -> None:
        pass

    parsed.grpc = False
    given = {"uvloop": SimpleNamespace(run=skip), **dict.fromkeys(_LAUNCHERS, skip)}
    file, module = adapters.file_defining("run_headless", "entrypoints/cli/serve.py", "entrypoints/**/*.py")
    imports.one_function("ServeSubcommand", file, module, given).cmd(parsed)
