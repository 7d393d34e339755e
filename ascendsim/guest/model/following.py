"""On the real runner, the ledger follows the forward pass from one decoder layer to the next.

In plain attention, the kernels themselves write and read, with the tensors, slots, tables and lengths that they are
given. That also checks the attention backend's own metadata. Any other layer is visited with the runner's block tables
and slots, when the pass leaves the layer or tells the connector about it.
Its kernels' arguments must agree with those.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.model import explanations, kernel_checks, stamps
from ascendsim.guest.model.caches import Cache, Mismatch, TokenCache
from ascendsim.guest.model.kernel_calls import KernelCall
from ascendsim.guest.model.layers import Layer, is_nz
from ascendsim.guest.model.ledger import Ledger
from ascendsim.guest.model.rows import Indices, Row, WholeRead
from ascendsim.guest.model.writers import Writers
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.races import accesses
from ascendsim.guest.npu.unwatched import unwatched


@dataclass
class Sequences:
    """This class describes the batch as an attention kernel sees it."""

    query_ends: Sequence[int]  # cumulative
    kv_lengths: Sequence[int]  # These are cumulative too, if there is no block table.
    block_table: Any  # None: there is no cache to read, only this step's keys
    flaw: str | None = None  # This says what is wrong with the call, for a sequence of several queries.


class Follower:
    """The follower tells the ledger which layer the real model is in, and what that layer's kernels write and read."""

    def __init__(self, ledger: Ledger, *, follows_kernels: bool) -> None:
        self._ledger, self._follows_kernels = ledger, follows_kernels
        self._current: Sequence[Layer] = ()  # These belong to the decoder layer that is running.
        self._plain: Layer | None = None  # This is the current layer, if we can follow its kernels.
        self._other_op = False  # An op that we do not follow may have used the current layer's cache.
        self._any_kernel = False  # A kernel that we follow has run in the current layer.
        self._given = 0, 0  # The model has given its attention a key and a value at these addresses.
        self._whole_read: WholeRead | None = None
        self._writers, self._rows = Writers(), ledger.rows  # The writers are those of the step with these rows.
        self._views: dict[object, stamps.Cells] = {}  # A phantom's address is never used again.

    def watch(self, *models: torch.nn.Module) -> None:
        """Become this process's follower, and put hooks around each decoder layer that has a cache."""
        global _follower
        _follower = self
        npu.on_cache_op = self._note_other_op
        npu.on_cache_use = self._note_use
        npu.on_cache_kernel = self._launch_check
        by_module = {id(layer.spec.module): layer for layer in self._ledger.layers}
        for layer in self._ledger.model_layers:
            if layer.pair:
                layer.spec.module.register_forward_pre_hook(self._note_inputs)
        for model in models:
            for decoder_layer in decoder_layers(model):
                layers = [by_module.pop(id(each)) for each in decoder_layer.modules() if id(each) in by_module]
                if layers:
                    decoder_layer.register_forward_pre_hook(_launching(functools.partial(self._enter, layers)))
                    decoder_layer.register_forward_hook(_launching(self._leave))

    def _note_inputs(self, module: torch.nn.Module, inputs: tuple[Any, ...]) -> None:
        """Remember the addresses of the key and the value. An attention module takes (query, key, value)."""
        padded = (*inputs, 0, 0, 0)
        key, value = (each.data_ptr() if isinstance(each, torch.Tensor) else 0 for each in padded[1:3])
        self._given = (key, value) if key != value else (0, 0)

    def is_swapped(self, key: torch.Tensor, value: torch.Tensor) -> bool:
        """Return whether a kernel gets the model's key as its value, or the other way round. One may be a copy."""
        return all(self._given) and (value.data_ptr() == self._given[0] or key.data_ptr() == self._given[1])

    def _enter(self, layers: Sequence[Layer]) -> None:
        accesses.leave_layer()
        if self._ledger.rows:
            self._current = layers
            self._other_op = False
            self._any_kernel = False
            is_plain = self._follows_kernels and len(layers) == 1 and layers[0].pair
            self._plain = layers[0] if is_plain else None

    def _leave(self) -> None:
        if self._plain and not (self._any_kernel or self._other_op):
            unsupported(f"a forward pass in which no kernel gets the KV cache of {self._plain.spec.name}")
        for layer in self._current if self._follows_kernels and self._rows is self._ledger.rows else ():
            for row, cache in self._writers.missed(layer, self._rows):
                what = f"no op writes its new tokens into tensor {cache.index}, which attention reads"
                self._ledger.misread(row, explanations.wrong_input(row, what, layer.spec.name))
        self.attention_is_done()
        self._current = ()
        self._plain = None
        accesses.leave_layer()

    def _note_other_op(self) -> None:
        self._other_op = True

    def _note_use(self, caches: Sequence[torch.Tensor], may_write: bool) -> None:
        if self._rows is not self._ledger.rows:
            self._writers, self._rows = Writers(), self._ledger.rows
        if self._rows:
            self._writers.note(caches, may_write)

    def _launch_check(self, op: str, arguments: dict[Any, Any]) -> None:
        """Queue a check of the arguments of a kernel that gets a cache, and that we do not follow."""
        is_kernel = "workspace" not in op  # The others only ask for a size.
        if is_kernel and self._follows_kernels and (npu.queue.recording or not npu.warming_up):
            npu.queue.launch(functools.partial(self._check, KernelCall(op, arguments)))

    def _check(self, call: KernelCall) -> None:
        """Compare a kernel's arguments with the rows of the step.

        This is left out with context parallelism, because each rank then has lengths of its own.
        A replayed window has its own lengths too.
        """
        stores = set(map(memory.backing, call.caches))
        meant: list[Cache] = []  # These caches share their memory with a tensor of the call.
        for layer in self._current:
            if not layer.is_draft:
                meant += [cache for cache in layer.caches if memory.backing(cache.tensor) in stores]
        if not (meant and self._ledger.rows) or self._is_sharded:
            return
        # A layer may also read the cache of an earlier one. Caches of different groups may lie over each other.
        for place in Counter(map(_place_of, call.caches)) - Counter(_place_of(cache.tensor) for cache in meant):
            meant += self._by_place.get(place, ())
        if not any(isinstance(cache, TokenCache) and cache.is_replayed for cache in meant):
            for row, flaw in kernel_checks.flaws(call, meant, self._ledger.rows):
                self._ledger.misread(row, explanations.wrong_input(row, flaw, meant[0].layer))

    @functools.cached_property
    def _by_place(self) -> dict[Hashable, list[Cache]]:
        found = defaultdict(list)
        for cache in (cache for layer in self._ledger.model_layers for cache in layer.caches):
            found[_place_of(cache.tensor)].append(cache)
        return found

    @functools.cached_property
    def _is_sharded(self) -> bool:
        caches = (cache for layer in self._ledger.layers for cache in layer.caches)
        return any(isinstance(cache, TokenCache) and cache.sharding.ranks > 1 for cache in caches)

    def skipped(self) -> None:
        """Note that this layer's own code does not run, so that none of its kernels will."""
        self._note_other_op()

    def kv_is_written(self) -> None:
        """Write the stamps of the current layers, except where their own kernels do that."""
        for layer in self._current:
            if layer is not self._plain or self._other_op:
                self._ledger.write(layer)

    def attention_is_done(self) -> None:
        """Write and check whatever the kernels have left undone in the current layers."""
        for layer in self._current:
            if layer is self._plain and not self._other_op:
                self._ledger.leave_writing_to_kernels(layer)
            self._ledger.visit(layer)

    def kernel_writes(self, key_cache: torch.Tensor, value_cache: torch.Tensor, slots: Indices) -> None:
        """Write the step's stamps into the tensors and the slots that a kernel was given."""
        pairs = self._pairs(key_cache, value_cache)
        if not (self._plain and pairs):
            return
        self._ledger.leave_writing_to_kernels(self._plain)
        keys, _, _ = pairs[0]
        words = np.ones(len(slots), np.uint32)  # A graph's padding may be written too.
        for row in self._ledger.rows:
            own = slice(row.first, row.first + row.length - row.done)
            new_words = row.new_words()[row.done :]
            words[own] = new_words[: len(words[own])]
            row.written[keys.geometry] = slots[own].copy()
        is_used = slots >= 0
        for cache, tensor, cells in pairs:
            cache.store(tensor, cells, slots[is_used], words[is_used])

    def kernel_attends(self, key_cache: torch.Tensor, value_cache: torch.Tensor, batch: Sequences) -> None:
        """Check what an attention kernel reads for each row, through the kernel's own lengths and block table."""
        ledger = self._ledger
        layer = self._plain
        paged = batch.block_table is not None
        pairs = self._pairs(key_cache, value_cache) if paged else []
        if layer is None or (paged and not pairs):
            return
        self.kv_is_written()
        ledger.leave_reading_to_kernels(layer)
        self._any_kernel = True

        # A row belongs to the kernel's sequence that has the same span of queries in the batch.
        ends = list(batch.query_ends[: len(batch.kv_lengths)])
        spans = zip([0, *ends], ends, strict=False)
        sequences = {span: index for index, span in enumerate(spans)}
        lengths = batch.kv_lengths if paged else np.diff(batch.kv_lengths, prepend=0).tolist()
        tables: dict[Row, Indices] = {}
        for row in ledger.rows:
            count = row.length - row.done
            index = sequences.get((row.first, row.first + count))
            if index is not None and lengths[index] != row.length:
                what = f"the attention kernel reads {lengths[index]} of its {row.length} tokens"
                ledger.misread(row, explanations.wrong_input(row, what, layer.spec.name))
                continue
            if index is not None and count > 1 and batch.flaw:
                ledger.misread(row, explanations.wrong_input(row, batch.flaw, layer.spec.name))
                continue
            if index is not None and paged:
                tables[row] = batch.block_table[index]
            else:  # The backend has cut the batch in its own way, or has gathered the KV itself.
                self._report_first(layer, row, [cache.read(row) for cache in layer.caches if row.done])
        if len(tables) > 1:
            self._whole_read = whole = WholeRead.of(tables, pairs[0][2].shape[1], self._whole_read)
            if all(cache.holds(whole, cells) for cache, _, cells in pairs):
                return
        for row, table in tables.items():
            self._report_first(
                layer, row, [cache.read_whole(row, cells, table, row.length) for cache, _, cells in pairs]
            )

    def _report_first(self, layer: Layer, row: Row, mismatches: Sequence[Mismatch | None]) -> None:
        if mismatch := next(filter(None, mismatches), None):
            self._ledger.mismatched(row, layer, mismatch)

    def _pairs(self, *given: torch.Tensor) -> list[tuple[TokenCache, torch.Tensor, stamps.Cells]]:
        """Return the current layer's caches, with the kernel's tensors and their cells, if the layouts agree."""
        pair = self._plain.pair if self._plain else None
        views = [self._view(tensor, cache) for cache, tensor in zip(pair or (), given, strict=False)]
        if not pair or any(view is None for view in views):
            self._note_other_op()
            return []
        self._any_kernel = True
        return list(zip(pair, given, views, strict=True))  # type: ignore[arg-type]

    def _view(self, tensor: torch.Tensor, cache: TokenCache) -> stamps.Cells | None:
        """Return the tensor's cells as [block, token, head, cell]. The tensor may lack a dimension for the heads."""
        key = tensor.data_ptr(), tensor.shape, tensor.stride()
        if key not in self._views:
            if tensor.dim() not in (3, 4) or not memory.is_cache(tensor) or not memory.fits_granules(tensor):
                return None
            if is_nz(tensor):  # Its shape may look like [block, token, head, cell] by chance.
                return None
            cells = memory.cells(tensor, writing=True, by_row=True)
            if cells.ndim != 4:
                cells = cells.reshape(*cells.shape[:2], len(cache.heads), -1)
            self._views[key] = cells
        view = self._views[key]
        return view if view.shape[2:] == cache.cells.shape[2:] else None


def _place_of(tensor: torch.Tensor) -> Hashable:
    return tensor.data_ptr(), tensor.nbytes


def decoder_layers(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Yield the members of the outermost lists of modules. A model's decoder layers are among them."""
    if isinstance(module, torch.nn.ModuleList | torch.nn.ModuleDict):
        yield from module.children()
    else:
        for child in module.children():
            yield from decoder_layers(child)


def _launching(action: Callable[[], None]) -> Callable[..., None]:
    """Return a module hook that queues the action on the device, so that it runs in order with the kernels."""
    return unwatched(lambda *hook_arguments: npu.queue.launch(action))


_follower: Follower | None = None


def is_swapped(key: torch.Tensor, value: torch.Tensor) -> bool:
    """Return whether a kernel of the running model gets the key and the value in each other's place."""
    return _follower is not None and npu.scope == "model" and _follower.is_swapped(key, value)


@unwatched
def launch(action: Callable[[Follower], None]) -> None:
    """Launch a kernel's part of the ledger's work. Nothing follows a model before its KV cache exists."""
    npu.queue.launch(lambda: action(_follower) if _follower else None)
