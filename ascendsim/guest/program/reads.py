"""This module watches each way by which the user's code can get a value that no real model or kernel has computed."""

import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import requests
import torch
from vllm import LLM, outputs
from vllm.v1.engine.output_processor import OutputProcessor
from vllm.v1.serial_utils import MsgpackEncoder

from ascendsim.guest.instrument import attribution, import_hooks, imports, locations
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import patch
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.program import engines, made_up
from ascendsim.guest.program.made_up import FinishReason, Text, Token, Tokens
from ascendsim.guest.shims import connections
from ascendsim.protocol.messages import HttpRequest

_LOGPROBS, _ACCEPTANCE = "log-probabilities", "the acceptance of drafts"
_TENSOR = "the values of a device tensor, which no kernel has computed here"
# A test measures with the first clock. The others also serve for deadlines.
_CLOCKS: dict[str, made_up.How] = {"perf_counter": "inspected", "time": "got", "monotonic": "got"}
_TEXT_KEYS = ("text", "content", "reasoning", "reasoning_content")


def _inspected(what: str) -> Callable[[Any], Any]:
    def give(value: Any) -> Any:
        made_up.note("inspected", what)
        return value

    return give


_FIELDS: dict[type, dict[str, Callable[[Any], Any]]] = {
    outputs.CompletionOutput: {
        "text": Text,
        "token_ids": Tokens,
        "finish_reason": FinishReason,
        "logprobs": _inspected(_LOGPROBS),
        "cumulative_logprob": _inspected(_LOGPROBS),
        "routed_experts": _inspected("the routed experts"),
        "spec_decode_metrics": _inspected(_ACCEPTANCE),
    },
    outputs.RequestOutput: {"prompt_logprobs": _inspected(_LOGPROBS)},
    outputs.PoolingOutput: {"data": _inspected("the model's pooled output")},
    outputs.EmbeddingOutput: {"embedding": _inspected("the model's embeddings")},
    outputs.ClassificationOutput: {"probs": _inspected("the model's scores")},
    outputs.ScoringOutput: {"score": _inspected("the model's scores")},
}


def _watch_field(kind: type, name: str, give: Callable[[Any], Any]) -> None:
    def get(output: Any) -> Any:
        if name not in vars(output):
            raise attribution.absent(AttributeError(name))
        value, reader = vars(output)[name], sys._getframe(1)
        is_only_shown = reader.f_code.co_name == "__repr__"
        return value if value is None or is_only_shown or locations.is_upstream(reader) else give(value)

    setattr(kind, name, property(get, lambda output, value: vars(output).__setitem__(name, value)))


def _add_request(add: Any, processor: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    sampling = request.sampling_params
    if sampling and (sampling.stop or sampling.logit_bias or sampling.allowed_token_ids):
        made_up.note("got", "an answer that a real model might have ended at its stop string")
    return add(processor, request, *args, **kwargs)


def _get_metrics(get: Any, llm: Any, *args: Any, **kwargs: Any) -> Any:
    if llm.llm_engine.vllm_config.speculative_config:
        made_up.note("inspected", _ACCEPTANCE)
    return get(llm, *args, **kwargs)


def _encode(encode: Any, encoder: Any, value: Any) -> Any:
    return made_up.plain(value) if isinstance(value, Text | Token) else encode(encoder, value)


def _watch_metrics(request: HttpRequest, end: connections.End) -> None:
    put = end.put

    def watching(kind: str, *fields: Any) -> None:
        if kind == "body" and b"spec_decode" in fields[0]:
            made_up.note("inspected", _ACCEPTANCE)
        put(kind, *fields)

    if request.target.startswith(b"/metrics"):
        vars(end)["put"] = watching


def _mark_answer(part: Any) -> None:
    """Put our types into an answer of the OpenAI API."""
    if isinstance(part, list):
        for each in part:
            _mark_answer(each)
    for key, value in part.items() if isinstance(part, dict) else ():
        if key in _TEXT_KEYS and isinstance(value, str):
            part[key] = Text(value)
        elif key == "token_ids" and value:
            part[key] = Tokens(value)
        elif key in ("logprobs", "prompt_logprobs", "embedding", "score", "relevance_score") and value is not None:
            made_up.note("inspected", _LOGPROBS if "logprobs" in key else "the model's pooled output")
        else:
            _mark_answer(value)


def _watch_json() -> None:
    decode = json.JSONDecoder.decode

    def marking(decoder: Any, text: str, *args: Any, **kwargs: Any) -> Any:
        value = pass_on(decode, decoder, text, *args, **kwargs)
        is_answer = isinstance(value, dict) and ("choices" in value or {"model", "usage"} <= value.keys())
        if is_answer and not locations.is_upstream(sys._getframe()):
            _mark_answer(value)
            modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
            if any(name.startswith(("openai.", "anthropic.")) for name in modules):  # It makes plain copies.
                made_up.note("inspected", made_up.TEXT)
        return value

    json.JSONDecoder.decode = marking  # type: ignore[assignment, method-assign]


def _watch_text(library: Any) -> None:
    decode = library.Response.text.fget

    def text(response: Any) -> str:
        is_answer = response.status_code == 200 and "completions" in str(response.url)
        value: str = pass_on(decode, response)
        return Text(value) if is_answer and locations.is_users_frame(sys._getframe(1)) else value

    library.Response.text = property(text)


def _on_host_read(tensor: Any) -> None:
    """The host reads a device tensor. Beside an engine, only the user's own reads count.

    A kernel may leave a tensor as it was, where a real one writes it. So without an engine, every read is in doubt once
    some value has been made up.
    """
    if engines.has_core() or not attribution.is_the_users_process():
        is_made_up = memory.is_made_up(tensor) and not locations.is_upstream(sys._getframe())
        is_made_up = is_made_up and _has_users_caller()
    else:
        is_made_up = npu.has_made_up_values
    program = run_spec().program
    if is_made_up and program and not program.is_suite:
        unsupported(_TENSOR)
    if is_made_up:
        made_up.note("inspected", _TENSOR)


def _has_users_caller() -> bool:
    return any(locations.is_users_frame(frame) for frame, _ in traceback.walk_stack(None))


def _watching_clock(name: str, how: made_up.How) -> Callable[[], Any]:
    read = getattr(imports.virtual("time"), name)

    def clock() -> Any:
        caller = sys._getframe(1)
        if os.path.basename(caller.f_code.co_filename).startswith("test_") and locations.is_users_frame(caller):
            made_up.note(how, "a time, which is only estimated here")
        return read()

    return clock


def _mem_get_info(get: Any, *args: Any, **kwargs: Any) -> Any:
    program = run_spec().program
    made_up.note_use("got" if program and program.is_suite else "inspected", "a device's memory, which is estimated")
    return get(*args, **kwargs)


def watch_device() -> None:
    npu.on_host_read = _on_host_read


def install() -> None:
    for kind, fields in _FIELDS.items():
        for name, give in fields.items():
            _watch_field(kind, name, give)
    patch(OutputProcessor, "add_request", _add_request)
    patch(torch.npu, "mem_get_info", _mem_get_info)
    patch(LLM, "get_metrics", _get_metrics)
    patch(MsgpackEncoder, "enc_hook", _encode)
    connections.watchers.append(_watch_metrics)
    clocks = {name: _watching_clock(name, how) for name, how in _CLOCKS.items()}
    imports.provide_to_users(time, **clocks)
    _watch_json()
    _watch_text(requests)
    for name in ("httpx", "httpx2"):
        import_hooks.after(name, _watch_text)
