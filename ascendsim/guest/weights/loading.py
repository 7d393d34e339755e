"""vLLM's loader of dummy weights gives the model a checkpoint of phantoms here, if we know what that holds."""

import re
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

from ascendsim.events import Stack, WeightsChecked, WeightWrong
from ascendsim.guest.compat import adapters
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import assign, has, patch, probe
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.allocator import Backing
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.memory import Layout
from ascendsim.guest.shims.distributed import groups
from ascendsim.guest.weights import checkpoint, slices
from ascendsim.guest.weights.slices import Box, Copy, Flaw
from ascendsim.protocol.messages import MOST_TENSORS

_COPYING = re.compile(r"vllm/model_executor/utils\.py")  # Its caller has chosen the slice.


class _Books:
    """The books record each copy out of the checkpoint, with the line that has made it."""

    def __init__(self) -> None:
        self.sources: weakref.WeakKeyDictionary[Backing, tuple[str, Layout | None]] = weakref.WeakKeyDictionary()
        self.filled: weakref.WeakKeyDictionary[Backing, list[tuple[str, Layout]]] = weakref.WeakKeyDictionary()
        self.taken: dict[str, set[Box]] = defaultdict(set)
        self.stacks: dict[str, Stack] = {}  # by the kind of tensor

    def book(self, destination: torch.Tensor, source: torch.Tensor) -> None:
        store, into = memory.backing(source), memory.backing(destination)
        if store is None or into is None or store not in self.sources:
            return
        name, whole = self.sources[store]
        self.filled.setdefault(into, []).append((name, Layout.of(destination)))
        self.taken[name] |= {box for box in [whole and slices.box_of(Layout.of(source), whole)] if box}
        if _kind_of(name) not in self.stacks:
            self.stacks[_kind_of(name)] = locations.stack(without=_COPYING)
        if not isinstance(destination, torch.nn.Parameter) and destination.nbytes == into.nbytes:
            self.sources[into] = name, None  # This may be a temporary, whose part of the source is booked now.


def _kind_of(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _phantoms(listing: checkpoint.Listing, books: _Books) -> Iterator[tuple[str, torch.Tensor]]:
    for name, (shape, dtype) in sorted(listing.items()):
        layout = Layout.contiguous(shape, dtype)
        tensor = memory.on_the_host(layout)
        books.sources[tensor.untyped_storage()._backing] = name, layout
        yield name, tensor


def _flaws_of_parameters(model: Any, listing: checkpoint.Listing, books: _Books) -> Iterator[tuple[Flaw, str]]:
    """Yield each flaw with a tensor of the checkpoint. A norm's bias is optional, and a single scale may be shared."""
    leaves = {name.rpartition(".")[2] for name in listing}
    for name, parameter in model.named_parameters():
        store = memory.backing(parameter)
        if store is None or parameter.numel() <= 1:
            continue
        boxes = [(source, slices.box_of(each, Layout.of(parameter))) for source, each in books.filled.get(store, ())]
        is_due = re.sub(r".*\.(w13_|w2_)?", "", name) in leaves and not name.endswith("norm.bias")
        if is_due and not boxes:
            yield ("never-filled", name), ""
        for flaw in slices.flaws_of_parameter(name, [Copy(source, box) for source, box in boxes if box]):
            yield flaw, boxes[-1][0]


def _load(model: Any, listing: checkpoint.Listing, parallel: Any) -> None:
    books, spec = _Books(), this_process().spec
    npu.on_copy = books.book
    pass_on(model.load_weights, _phantoms(listing, books))
    npu.on_copy = None
    found = list(_flaws_of_parameters(model, listing, books))
    world = groups.of(adapters.rank_group("world").cpu_group)
    ranks = world.exchange(dict(books.taken))
    if not world.rank():
        shapes = {name: shape for name, (shape, _) in listing.items()}
        tp, pcp = parallel.tensor_parallel_size, probe(parallel, "prefill_context_parallel_size", 1)
        lanes = [[taken for rank, taken in enumerate(ranks) if rank // tp % pcp == lane] for lane in range(pcp)]
        found += [(flaw, flaw[1]) for flaw in slices.flaws_of_ranks(shapes, lanes)]
    loop.record(WeightsChecked(loop.now_ns, spec.instance))
    first = {(flaw, _kind_of(name)): (name, source) for (flaw, name), source in reversed(found)}
    for (flaw, _), (name, source) in reversed(first.items()):
        stack = tuple(each.where for each in reversed(books.stacks.get(_kind_of(source), ())))
        loop.record(WeightWrong(loop.now_ns, spec.instance, spec.name, flaw, name, stack[-1] if stack else None, stack))


def _needs_own_embedding(config: Any, loaded: Any) -> bool:
    """Return whether this is a drafter on a later pipeline stage, with the embedding in the model's checkpoint."""
    is_drafter = loaded is not config.model_config and loaded.model == config.model_config.model
    return is_drafter and config.parallel_config.pipeline_parallel_size > 1


def install(config: Any) -> None:
    """Take over the loading of the instance's model. A drafter keeps its dummy weights.

    The load format changes only now, so the target has judged its config as it would on a server.
    """
    assign(config.load_config, "load_format", "dummy")
    is_checked = run_spec().runner == "real" and this_process().spec.instance not in run_spec().followed

    def load_weights(load: Any, loader: Any, model: Any, model_config: Any, *args: Any, **kwargs: Any) -> None:
        nonlocal is_checked
        is_own = is_checked and model_config is config.model_config
        tensors, is_checked = is_own and checkpoint.listing_for(model_config, MOST_TENSORS), False
        if tensors:
            _load(model, tensors, config.parallel_config)
        else:
            load(loader, model, model_config, *args, **kwargs)
        if _needs_own_embedding(config, model_config) and has(model, "has_own_embed_tokens"):
            model.has_own_embed_tokens = True

    def get_all_weights(loader: Any, model_config: Any, model: Any) -> Iterator[tuple[str, torch.Tensor]]:
        if model_config is not config.model_config or not (tensors := checkpoint.listing_for(model_config)):
            unsupported("reloading the weights of a model whose checkpoint it does not know")
        return _phantoms(tensors, _Books())

    patch(DummyModelLoader, "load_weights", load_weights)
    DummyModelLoader.get_all_weights = get_all_weights
