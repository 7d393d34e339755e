"""This module marks the phases of a worker's steps on its timeline, and records what it hands the model."""

import contextlib
import dis
import enum
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from vllm import forward_context
from vllm.distributed import kv_transfer

from ascendsim.events import ModelCalled
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.placeholders import inert
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.upstream import has, patch, probe
from ascendsim.guest.model import following
from ascendsim.guest.model.following import Follower
from ascendsim.guest.npu import python_lines
from ascendsim.guest.npu.device import Scope, npu
from ascendsim.guest.torch_backend import host_ops

_EMPTY_BODY = {"RESUME", "NOP", "LOAD_CONST", "RETURN_VALUE", "RETURN_CONST"}
_PLAIN = (bool, int, float, str, enum.Enum, type(None))


@contextlib.contextmanager
def timed(name: str, arguments: tuple[Any, ...]) -> Iterator[None]:
    """Time a worker's `execute_model` or `sample_tokens`."""
    if name == "execute_model":
        npu.races.begin()
        npu.timeline.begin_step(arguments[0])
        if npu.timeline.tokens_in_step() and not run_spec().counts_python:
            npu.timeline.spend(run_spec().device.prepare_us)
    else:
        npu.timeline.enter("sample")
    with (
        host_ops.Counting() if run_spec().runner == "real" else contextlib.nullcontext(),
        python_lines.counting() if run_spec().counts_python else contextlib.nullcontext(),
    ):
        yield
    npu.timeline.enter("engine")
    npu.timeline.settle()


@contextlib.contextmanager
def idle() -> Iterator[None]:
    """Watch the dummy batch of an idle data-parallel rank for races. Its host work is not timed."""
    npu.races.begin()
    with npu.warm_up(idling=True), host_ops.Counting():
        yield


def watch_connector(before_last_save: Callable[[], None] = inert) -> None:
    """Time the connector's calls, and let the ledger catch up before the connector may look at KV."""
    if kv_transfer.has_kv_transfer_group():
        connector = kv_transfer.get_kv_transfer_group()
        before = {
            "on_kv_cache_written": lambda: following.launch(Follower.kv_is_written),
            "save_kv_layer": lambda: following.launch(Follower.attention_is_done),
            "wait_for_save": lambda: npu.queue.launch(before_last_save),
        }
        for name in ("start_load_kv", "wait_for_layer_load", "save_kv_layer", "wait_for_save", "get_finished"):
            if has(connector, name):
                patch(connector, name, _in_connector(name, before.get(name, inert), blocks=True))
        if has(connector, name := "on_kv_cache_written"):
            patch(connector, name, _in_connector(name, before[name], blocks=False))


def has_layer_hooks() -> bool:
    """Return whether the connector does anything when the model reaches or leaves a layer."""
    if not kv_transfer.has_kv_transfer_group():
        return False
    return _has_layer_hooks(kv_transfer.get_kv_transfer_group())


def needs_every_layer() -> bool:
    """Return whether the connector must hear of each layer. One that says it works with full graphs need not."""
    if not has_layer_hooks():
        return False
    whole = kv_transfer.get_kv_transfer_group()
    for connector in filter(_has_layer_hooks, probe(whole, "_connectors", [whole])):
        extra = connector._kv_transfer_config.kv_connector_extra_config
        name = "requires_piecewise_for_cudagraph"
        if name not in vars(type(connector)) or getattr(connector, name)(dict(dict.items(extra))):
            return True
    return False


def _has_layer_hooks(connector: Any) -> bool:
    names = "wait_for_layer_load", "save_kv_layer", "on_kv_cache_written"
    hooks = [probe(hook, "__wrapped__", hook) for name in names if (hook := probe(connector, name))]
    return not all(
        inspect.ismethod(hook) and {each.opname for each in dis.get_instructions(hook)} <= _EMPTY_BODY for hook in hooks
    )


def _in_connector(name: str, before: Callable[[], None], *, blocks: bool) -> Callable[..., Any]:
    def call(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if name == "start_load_kv" and not npu.timeline.tokens_in_step():
            model_called("connector-only")
        if not loop.on_main_thread():
            return method(*args, **kwargs)
        before()
        with npu.timeline.during("connector"), npu.within("runner"):
            if blocks:
                npu.timeline.settle()
            with npu.timeline.counting_waits(name):
                return method(*args, **kwargs)

    return call


def watch_forward_context() -> None:
    def __init__(build: Any, context: Any, *args: Any, **kwargs: Any) -> None:
        if npu.timeline.phase == "prepare":
            npu.timeline.enter("forward-context")
            npu.timeline.spend(0 if run_spec().counts_python else run_spec().device.context_us)
        build(context, *args, **kwargs)
        if loop.current() and run_spec().watch.inputs:
            makers = [
                where for where in locations.callers(sys._getframe(1)) if not where.startswith("vllm/forward_context")
            ]
            vars(context)["_made_at"] = next(iter(makers), None)

    patch(forward_context.ForwardContext, "__init__", __init__)


def graph_mode() -> str:
    return probe(probe(forward_context._forward_context, "cudagraph_runtime_mode"), "name", "NONE")


def context_fields() -> tuple[tuple[str, str], ...]:
    """Return the plain values of the forward context."""
    context = forward_context._forward_context
    fields = {**(probe(context, "additional_kwargs") or {}), **probe(context, "__dict__", {})}
    return tuple(
        (key, repr(value)) for key, value in sorted(fields.items()) if isinstance(value, _PLAIN) and key != "_made_at"
    )


def tokens_across_dp() -> str:
    metadata = probe(forward_context._forward_context, "dp_metadata")
    counts = probe(metadata, "num_tokens_across_dp_cpu")
    return "" if counts is None else str(counts.tolist())


def model_called(step: str, tokens: Any = (), positions: Any = ()) -> None:
    """Record the model's inputs, if the run watches them."""
    context = forward_context._forward_context
    if not run_spec().watch.inputs or context is None:
        return
    spec = this_process().spec
    call = ModelCalled(
        loop.now_ns,
        instance=spec.instance,
        process=spec.name,
        step=step,
        input_ids=_without_padding(tokens),
        positions=_without_padding(positions),
        fields=context_fields(),
        where=probe(context, "_made_at"),
    )
    loop.record(call)


def _without_padding(values: Any) -> tuple[int, ...]:
    if not len(values):
        return ()
    return tuple(map(int, values[..., : npu.timeline.tokens_in_step()].ravel()))


def within(scope: Scope, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a method whose ops all belong to one scope."""
    with npu.within(scope):
        return method(*args, **kwargs)
