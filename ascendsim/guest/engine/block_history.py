"""This module records what an engine does with its blocks, and what its connector tells it. It changes neither."""

import functools
import inspect
import re
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from ascendsim.events import Frame, Stack
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.upstream import has, patch, probe
from ascendsim.history import BlocksChanged, Decided, PromptScheduled
from ascendsim.protocol.request_ids import request_number

_BOOKKEEPING = re.compile(r"vllm/v1/core/(block_pool|.*kv_cache_(manager|coordinator))")
_HANDED_OVER = ("remote_block_ids", "remote_port")
_DEEPEST_REQUEST = 5  # A caller of the pool that is further out than this may work for several requests.
_CACHING = inspect.signature(lambda request, blocks, num_cached_blocks, num_full_blocks, *args, **kwargs: None)


def watch(scheduler: Any) -> None:
    pool = scheduler.kv_cache_manager.block_pool
    patch(pool, "get_new_blocks", _get_new_blocks)
    patch(pool, "free_blocks", functools.partial(_given_blocks, "freed"))
    patch(pool, "touch", functools.partial(_given_blocks, "shared"))
    patch(pool, "cache_full_blocks", _cache_full_blocks)
    for name, describe in _DECISIONS.items():
        if has(scheduler.connector, name):
            patch(scheduler.connector, name, _Decision(describe).ask)
    if "update_connector_output" in dir(scheduler.connector):
        patch(scheduler.connector, "update_connector_output", _last_update.call)
    if "_handle_invalid_blocks" in dir(scheduler):  # Without it, a story is only shorter. So that is no gap.
        stack = _start_of(scheduler._handle_invalid_blocks)
        patch(scheduler, "_handle_invalid_blocks", functools.partial(_handle_invalid_blocks, stack))


def _handle_invalid_blocks(stack: Stack, handle: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    affected = handle(*args, **kwargs)
    what = f"the scheduler learns of the failed load, and drops the step's output of {len(affected or ())} requests"
    loop.record(Decided(loop.now_ns, *_process(), None, what, stack))
    return affected


def _get_new_blocks(get: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _changed("allocated", blocks := get(*args, **kwargs))
    return blocks


def _given_blocks(change: str, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if args:  # They may come from an iterator.
        args = list(args[0]), *args[1:]
        _changed(change, args[0])
    return call(*args, **kwargs)


def _cache_full_blocks(cache: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result, given = cache(*args, **kwargs), _CACHING.bind(*args, **kwargs).arguments
    _changed("cached", given["blocks"][given["num_cached_blocks"] : given["num_full_blocks"]])
    return result


def _changed(change: Any, blocks: Iterable[Any]) -> None:
    groups = (each if isinstance(each, list | tuple) else [each] for each in blocks)  # Old releases touch by group.
    if numbers := tuple(block.block_id for group in groups for block in group if not block.is_null):
        stack = locations.stack(without=_BOOKKEEPING)
        loop.record(BlocksChanged(loop.now_ns, *_process(), change, _request_of_the_caller(), numbers, stack))


def _request_of_the_caller() -> int | None:
    frame: FrameType | None = sys._getframe(2)
    left = _DEEPEST_REQUEST
    while frame and left:
        if locations.target_location(frame.f_code.co_filename, 0):
            left, arguments = left - 1, frame.f_code.co_varnames[: frame.f_code.co_argcount]
            if "request_id" in arguments:
                return request_number(frame.f_locals["request_id"])
            if "request" in arguments:
                return request_number(frame.f_locals["request"].request_id)
        frame = frame.f_back
    return None


def note_step(scheduler: Any, scheduled: Any) -> None:
    """Record which parts of their prompts the step's requests compute."""
    if scheduled.total_num_scheduled_tokens <= len(scheduled.num_scheduled_tokens):
        return
    for name, count in scheduled.num_scheduled_tokens.items():
        request, number = scheduler.requests.get(name), request_number(name)
        if (
            request
            and number is not None
            and (first := request.num_computed_tokens - count) < request.num_prompt_tokens
        ):
            loop.record(PromptScheduled(loop.now_ns, *_process(), number, first, first + count - 1, locations.stack()))


def note_output(scheduler: Any, output: Any) -> None:
    """Record what the workers' connectors report."""
    if (reported := probe(output, "kv_connector_output")) is None:
        return
    if blocks := probe(reported, "invalid_block_ids"):
        _reported(None, f"reports that it could not load {len(blocks)} blocks", scheduler.connector)
    for names, verb in ((reported.finished_recving, "received"), (reported.finished_sending, "sent")):
        for name in sorted(names or ()):
            _reported(request_number(name), f"reports {{}} as {verb}", scheduler.connector)


def _reported(request: int | None, what: str, connector: Any) -> None:
    stack = _start_of(connector.get_finished)
    loop.record(Decided(loop.now_ns, *_process(), request, f"the connector {what}", stack))


def _start_of(function: Any) -> Stack:
    code = inspect.unwrap(function).__code__
    where = locations.target_location(code.co_filename, code.co_firstlineno)
    return (Frame(where, code.co_name),) if where else ()


class _LastUpdate:
    """A connector may free blocks only when it gets the workers' output. So a hang says when that last happened."""

    def __init__(self) -> None:
        self._time_ns: int | None = None
        self._stack: Stack = ()

    def call(self, update: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        is_first, self._time_ns = self._time_ns is None, loop.now_ns
        if not is_first or sys.getprofile():
            return update(*args, **kwargs)
        sys.setprofile(self._on_event)
        try:
            return update(*args, **kwargs)
        finally:
            sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, value: Any) -> None:
        code = frame.f_code
        if event == "call" and code.co_name == "update_connector_output":  # The innermost one does the work.
            where = locations.target_location(code.co_filename, code.co_firstlineno)
            self._stack = (Frame(where, code.co_name),) if where and "/base.py" not in where else self._stack

    def told(self) -> Iterator[Decided]:
        if self._time_ns is not None and self._stack:
            what = "the connector gets the workers' output for the last time"
            yield Decided(self._time_ns, *_process(), None, what, self._stack)


_last_update = _LastUpdate()
last_update = _last_update.told


def _matched(result: Any) -> str | None:
    tokens, in_background = result
    return f"will load {tokens} tokens of {{}}{' in the background' if in_background else ''}" if tokens else None


def _finished(result: Any) -> str:
    if not result[0]:
        return "lets the blocks of {} go, which has ended"
    params = result[1] if isinstance(result[1], dict) else {}
    handed = ", ".join(f"{key}={reprlib.repr(params[key])}" for key in _HANDED_OVER if key in params)
    return "keeps the blocks of {}, which has ended" + (f", and hands over {handed}" if handed else "")


_DECISIONS: dict[str, Callable[[Any], str | None]] = {
    "get_num_new_matched_tokens": _matched,
    "request_finished": _finished,
    "request_finished_all_groups": _finished,
}


class _Decision:
    """A scheduler asks its connector this question. The line that counts is the innermost one that gave the answer."""

    def __init__(self, describe: Callable[[Any], str | None]) -> None:
        self._describe, self._last = describe, ""

    def ask(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        name = args[0].request_id if args else self._last
        if name == self._last or sys.getprofile():  # A request that waits is asked about in every step.
            return method(*args, **kwargs)
        self._last, returns = name, list[tuple[Any, Frame]]()

        def on_event(frame: FrameType, event: str, value: Any) -> None:
            if event == "return" and type(value) is tuple:
                where = locations.target_location(frame.f_code.co_filename, frame.f_lineno)
                returns.extend([(value, Frame(where, frame.f_code.co_name))] if where else ())

        sys.setprofile(on_event)
        try:
            result = method(*args, **kwargs)
        finally:
            sys.setprofile(None)
        if type(result) is tuple and len(result) == 2 and (what := self._describe(result)):
            stack = tuple(frame for value, frame in returns if value is result)[:1]
            loop.record(Decided(loop.now_ns, *_process(), request_number(name), f"the connector {what}", stack))
        return result


def _process() -> tuple[str, str]:
    return this_process().spec.instance, this_process().spec.name
