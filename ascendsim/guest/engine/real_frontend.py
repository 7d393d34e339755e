"""With `frontend: real`, the target's own API server and a proxy script run as simulated processes."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio.to_thread
import vllm
from vllm.engine.arg_utils import EngineArgs
from vllm.v1.engine.async_llm import AsyncLLM

from ascendsim.events import InstanceReady, PromptExpanded
from ascendsim.guest.compat import arguments
from ascendsim.guest.engine import frontend, tool_parsers
from ascendsim.guest.engine.request_log import RequestLog
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution, imports, locations
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import after, patch, probe
from ascendsim.guest.model import images
from ascendsim.guest.shims import aiohttp, uvicorn
from ascendsim.guest.shims.stdlib import asyncio
from ascendsim.protocol import services
from ascendsim.protocol.oracle import text_of
from ascendsim.protocol.request_ids import request_number

_HOMES_OF_THE_SERVER = ("entrypoints/launchers/api_server/*.py", "entrypoints/openai/api_server.py")


async def _run_sync(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return await asyncio.in_thread(lambda: function(*args))


def prepare() -> None:
    sys.path.append(run_spec().serving or "")
    anyio.to_thread.run_sync = _run_sync  # type: ignore[assignment]  # FastAPI would start real threads.


def _run_server() -> Any:
    folder = Path(vllm.__path__[0])
    for file in (file for pattern in _HOMES_OF_THE_SERVER for file in sorted(folder.glob(pattern))):
        if "\nasync def run_server(" in file.read_text():
            return importlib.import_module(".".join(file.relative_to(folder.parent).with_suffix("").parts)).run_server
    unsupported("this release's API server, whose `run_server` is in an unknown place")


def _watch_prompts() -> None:
    """Tell the client what its chat has become. Images grow, and some models render a chat without any template.

    An encoder may get only a part of the prompt.
    """

    def add_request(add: Any, engine: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        role = probe(probe(engine.vllm_config, "ec_transfer_config"), "ec_role")
        is_chat = request.mm_features or request.request_id.startswith("chatcmpl")
        if is_chat and role != "ec_producer" and (number := request_number(request.request_id)) is not None:
            expanded = tuple(images.expanded(request.prompt_token_ids, request.mm_features))
            loop.emit(
                PromptExpanded,
                request=number,
                tokens=expanded,
                max_model_len=engine.vllm_config.model_config.max_model_len,
            )
        return add(engine, request, *args, **kwargs)

    patch(AsyncLLM, "_add_request", add_request)


def _check_tokenizer(engine: Any) -> None:
    """Stop if transformers or the target has made of our tokenizer one that does not give the letters back."""
    tokens = [0, 1, run_spec().shape.vocab_size - 1, 1]
    tokenizer = probe(engine.tokenizer, "tokenizer", engine.tokenizer)
    if tokenizer is None or tokenizer.encode(text_of(tokens)) != tokens or tokenizer.decode(tokens) != text_of(tokens):
        unsupported("a real frontend with this model's kind of tokenizer")


def _log_requests(engine: Any) -> None:
    RequestLog(engine)


def serve(args: Mapping[str, Any], set_aside: Mapping[str, Any]) -> None:
    if args.get("headless"):
        frontend.serve(args, set_aside)
        return
    frontend.check_at_full_size(args, set_aside)
    prepare()
    run_server, made = _run_server(), list[Any]()

    def create_engine_config(create: Any, /, *given: Any, **options: Any) -> Any:
        made.append(create(*given, **options))
        attribution.end_configuring()
        arguments.check_modelled(made[-1])
        if made[-1].model_config.runner_type == "pooling" and not run_spec().has_own_clients:
            unsupported("a workload for a pooling model with `frontend: real`. `ascendsim serve` has its endpoints")
        return made[-1]

    def report_ready() -> None:
        cache = made[-1].cache_config
        loop.emit(
            InstanceReady,
            instance=this_process().spec.instance,
            block_size=cache.block_size,
            blocks=cache.num_gpu_blocks or 0,
        )

    patch(EngineArgs, "create_engine_config", create_engine_config)
    if run_spec().has_own_clients:
        after(AsyncLLM, "__init__", _log_requests)
    else:
        after(AsyncLLM, "__init__", _check_tokenizer)
        if args.get("tool-call-parser"):
            after(AsyncLLM, "__init__", lambda engine: tool_parsers.suit(parsed, engine.tokenizer))
        _watch_prompts()
    uvicorn.when_listening(report_ready)
    if isinstance(address := frontend.claim_port(parsed := arguments.parse(args)), str):
        loop.post(services.Zmq.release_port, address)  # The server binds it by itself.
    asyncio.run(run_server(parsed))


def proxy(script: str, words: Sequence[str]) -> None:
    """Run a proxy's script as a program. It counts as a part of the target."""
    prepare()
    aiohttp.install()
    file, sys.argv = Path(script), [script, *words]
    imports.add_packages({file.stem: str(file.parent)})  # uvicorn may import it again, by its name.
    locations.add_target([str(file.with_suffix(""))])
    uvicorn.when_listening(lambda: loop.emit(InstanceReady, instance=this_process().spec.instance, block_size=1))
    imports.run_as_main(file)
