"""A worker warms up with about a hundred forward passes, whose results nobody reads. This module shortens them.

In a shortened pass, a layer does not run if an equal layer has just run on inputs of the same shapes. So each kind of
layer still meets each batch size. The first pass of each kind runs whole, and so does the capture of every graph that
the run can replay. In a large cluster that is cut, every pass is shortened.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from vllm import forward_context

from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.unsupported import note
from ascendsim.guest.instrument.upstream import after, probe
from ascendsim.guest.model import following
from ascendsim.guest.model.following import Follower
from ascendsim.guest.npu.device import npu
from ascendsim.guest.runners import steps
from ascendsim.guest.shims.distributed import groups
from ascendsim.protocol.notes import QUICK_START

_ENCODER_LAYERS = 16  # An image encoder has at least so many.
_note_once = functools.cache(note)


class WarmUp:
    """This class knows which layers of a model are equal, and which kinds of pass have run whole."""

    def __init__(self, worker: Any, layers: int) -> None:
        self._config, modules = worker.vllm_config, worker.model_runner.get_model().modules()
        fewest = min(layers, _ENCODER_LAYERS) if run_spec().cut else layers
        self._stacks = [each for each in modules if isinstance(each, torch.nn.ModuleList) and len(each) >= fewest]
        self._kinds_of_pass: set[Hashable] = set()
        self._memory_is_measured, self.shortens_steps = False, run_spec().cut is not None
        after(worker, "initialize_from_config", lambda _: vars(self).update(_memory_is_measured=True))

    @functools.cached_property
    def _layers(self) -> list[tuple[torch.nn.Module, int]]:
        return [(layer, _build_of(layer)) for stack in self._stacks for layer in stack if any(layer.children())]

    def shortens_capture(self, tokens: int) -> bool:
        """Return whether the run is cut, or none of its batches can be padded to a full graph of so many tokens.

        A connector's hooks do not run when a full graph is replayed, so no connector needs every layer here.
        """
        if run_spec().cut:
            return True
        compilation, requests = self._config.compilation_config, run_spec().most_requests
        only_decodes = steps.graph_mode() != "PIECEWISE" and compilation.cudagraph_mode.mixed_mode().name != "FULL"
        if requests is None or self._config.speculative_config or not only_decodes:
            return False
        return any(requests <= size < tokens for size in compilation.cudagraph_capture_sizes or ())

    def on_kv_cache(self, *, is_prefetched: bool) -> None:
        """Leave steps whole if each layer must fetch its KV, or the connector must hear of each layer.

        Model runner V2 hides the connector during a dummy batch, so this is decided before the first one.
        """
        self.shortens_steps = run_spec().cut is not None and not (is_prefetched or steps.needs_every_layer())

    @contextlib.contextmanager
    def shortened(self) -> Iterator[None]:
        """In this context, each kind of layer runs only once, if the pass may be shortened."""
        metadata = probe(forward_context._forward_context, "attn_metadata")
        kind = steps.graph_mode(), metadata is None, npu.queue.recording
        is_repeated = self._memory_is_measured and kind in self._kinds_of_pass
        layers = self._layers if is_repeated or run_spec().cut else []
        self._kinds_of_pass.add(kind)
        results: dict[Hashable, Any] = {}
        others_run_all = npu.idling and not self.shortens_steps  # Their steps may be real ones.
        with contextlib.ExitStack() as stack:
            for layer, build in layers:
                if "forward" not in vars(layer):
                    vars(layer)["forward"] = functools.partial(_once, results, build, others_run_all, layer.forward)
                    stack.callback(vars(layer).pop, "forward")
            yield


def _once(
    results: dict[Hashable, Any],
    build: int,
    others_run_all: bool,
    forward: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Run a layer, unless an equal one has run. A layer that other ranks wait for always runs."""
    key = build, *map(_form_of, (*args, *kwargs.values()))
    if key in results:
        if not run_spec().cut:
            _note_once(QUICK_START)
        npu.collectives += results[key][1]
        following.launch(Follower.skipped)
        return results[key][0]
    listed, exchanges = len(npu.collectives), groups.exchanges()
    output = pass_on(forward, *args, **kwargs)
    if not others_run_all or exchanges == groups.exchanges():
        results[key] = output, npu.collectives[listed:]
    return output


def _form_of(value: Any) -> Hashable:
    """Return what tells a layer's inputs apart. A layer may also get the next layer, or a tuple of tensors."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.dtype
    if isinstance(value, tuple | list):
        return tuple(map(_form_of, value))
    return id(type(value) if isinstance(value, torch.nn.Module) else value)


def _build_of(layer: torch.nn.Module) -> int:
    """Return a number that is equal for layers with the same classes, weights' shapes and switches."""
    parts = [
        (name, type(module), *(item for item in vars(module).items() if isinstance(item[1], bool | None)))
        for name, module in layer.named_modules()
    ]
    return hash((*parts, *((name, *weight.shape, weight.dtype) for name, weight in layer.named_parameters())))
