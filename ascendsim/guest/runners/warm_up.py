"""A worker warms up with about a hundred forward passes, whose results nobody reads. This module shortens them.

The first pass of each kind runs whole, and so does every pass that a graph records. In the others, a layer does not
run if an equal layer has just run on inputs of the same shapes. So each kind of layer still meets each batch size.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from vllm import forward_context

from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.unsupported import note
from ascendsim.guest.runners import steps

_NOTE = "Equal layers ran only once in repeated warm-up passes. The first passes and the captured graphs ran them all."
_note_once = functools.cache(note)


class WarmUp:
    def __init__(self, model: torch.nn.Module, layers: int) -> None:
        self._kinds_of_pass: set[Hashable] = set()
        stacks = (each for each in model.modules() if isinstance(each, torch.nn.ModuleList) and len(each) >= layers)
        self._layers = [(layer, _build_of(layer)) for stack in stacks for layer in stack if any(layer.children())]

    @contextlib.contextmanager
    def forward_pass(self) -> Iterator[None]:
        metadata = getattr(forward_context._forward_context, "attn_metadata", None)
        kind = steps.graph_mode(), metadata is None
        layers = self._layers if kind in self._kinds_of_pass else []
        self._kinds_of_pass.add(kind)
        results: dict[Hashable, Any] = {}
        with contextlib.ExitStack() as stack:
            for layer, build in layers:
                if "forward" not in vars(layer):
                    vars(layer)["forward"] = functools.partial(_once, results, build, layer.forward)
                    stack.callback(vars(layer).pop, "forward")
            yield


@attribution.transparent
def _once(results: dict[Hashable, Any], build: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    key = build, *map(_form_of, (*args, *kwargs.values()))
    if key in results:
        _note_once(_NOTE)
    else:
        results[key] = forward(*args, **kwargs)
    return results[key]


def _form_of(value: Any) -> Hashable:
    return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else id(value)


def _build_of(layer: torch.nn.Module) -> int:
    """Return a number that is equal for layers with the same classes, weights' shapes and switches."""
    parts = [
        (name, type(module), *(item for item in vars(module).items() if isinstance(item[1], bool | None)))
        for name, module in layer.named_modules()
    ]
    return hash((*parts, *((name, *weight.shape, weight.dtype) for name, weight in layer.named_parameters())))
