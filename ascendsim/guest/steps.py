"""Marks the phases of a worker's steps on its timeline, and records what it hands the model."""

import contextlib
import enum
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from vllm import forward_context
from vllm.distributed import kv_transfer

from ascendsim.events import ModelCalled
from ascendsim.guest import blame, kernel, places, this
from ascendsim.guest.npu import host_ops, timeline

_BLOCKING = ("start_load_kv", "wait_for_layer_load", "save_kv_layer", "wait_for_save", "get_finished")
_PLAIN = (bool, int, float, str, enum.Enum, type(None))


@contextlib.contextmanager
def timed(name: str, arguments: tuple[Any, ...]) -> Iterator[None]:
    """Around a worker's `execute_model` or `sample_tokens`."""
    if name == "execute_model":
        timeline.begin_step(arguments[0])
        if timeline.tokens_in_step():
            timeline.spend(this.spec.run.device.prepare_us)
    else:
        timeline.enter("sample")
    with host_ops.Counting() if this.spec.run.runner == "real" else contextlib.nullcontext():
        yield
    timeline.enter("engine")
    timeline.settle()


def watch_connector() -> None:
    if kv_transfer.has_kv_transfer_group():
        connector = kv_transfer.get_kv_transfer_group()
        for name in _BLOCKING:
            setattr(connector, name, _in_connector(getattr(connector, name)))


def _in_connector(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    @blame.transparent
    def call(*args: Any, **kwargs: Any) -> Any:
        if method.__name__ == "start_load_kv" and not timeline.tokens_in_step():
            model_called("connector-only")
        if not kernel.on_main_thread():
            return method(*args, **kwargs)
        with timeline.during("connector"):
            timeline.settle()
            return method(*args, **kwargs)

    return call


def watch_forward_context() -> None:
    build = forward_context.ForwardContext.__init__

    @functools.wraps(build)
    @blame.transparent
    def __init__(context: Any, *args: Any, **kwargs: Any) -> None:
        if timeline.phase == "prepare":
            timeline.enter("forward-context")
            timeline.spend(this.spec.run.device.context_us)
        build(context, *args, **kwargs)
        if kernel.current() and this.spec.run.watch.inputs:
            makers = [
                where for where in places.callers(sys._getframe(1)) if not where.startswith("vllm/forward_context")
            ]
            context._made_at = next(iter(makers), None)

    forward_context.ForwardContext.__init__ = __init__


def graph_mode() -> str:
    return getattr(getattr(forward_context._forward_context, "cudagraph_runtime_mode", None), "name", "NONE")


def model_called(step: str, tokens: Any = (), positions: Any = ()) -> None:
    context = forward_context._forward_context
    if this.spec.run.watch.inputs and context is not None:
        fields = {**(getattr(context, "additional_kwargs", None) or {}), **vars(context)}
        plain = tuple(
            (key, repr(value))
            for key, value in sorted(fields.items())
            if isinstance(value, _PLAIN) and key != "_made_at"
        )
        count = timeline.tokens_in_step()  # the rest is a graph's padding
        inputs = (tuple(map(int, each[..., :count].ravel())) if len(each) else () for each in (tokens, positions))
        place = this.spec.instance, this.spec.name, step
        kernel.record(ModelCalled(kernel.now_ns, *place, next(inputs), next(inputs), plain, fields.get("_made_at")))
