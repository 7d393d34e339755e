"""Each launch and copy says here what it reads and what it writes."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import torch

from ascendsim.events import STAGED_KV
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.npu import call_sites, memory, stream_state
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.races import regions
from ascendsim.guest.npu.races.detector import Access, Mode, Shadow, shadow_of
from ascendsim.guest.npu.races.regions import Region
from ascendsim.guest.npu.unwatched import unwatched
from ascendsim.protocol.messages import Launched
from ascendsim.protocol.vector_clocks import joined

Captured = dict[Hashable, tuple[Shadow, Region, Mode]]

addresses_in_graph: set[int] = set()  # The graph that is being captured uses the storages that begin here.
_captured: Captured = {}
_layer_kernels: dict[int, tuple[Launched, Launched]] = {}  # the first and the last one that got each cache
_replay: Launched | None = None
_latest: Launched | None = None


@unwatched
def launch(
    what: str, reads: Iterable[torch.Tensor] = (), writes: Iterable[torch.Tensor] = (), kind: str = "kernel"
) -> Launched | None:
    """Put work on the current stream. Return None if nobody watches it, or if a graph records it."""
    global _latest
    _latest = None
    if npu.queue.recording:
        if npu.capturing:
            _capture(reads, "read")
            _capture(writes, "write")
        return None
    if not npu.watches_launches:
        return None
    is_draft = npu.drafting and npu.scope != "runner"
    launched = _latest = stream_state.current().launch(kind, what, call_sites.where(), is_draft)
    _touch(launched, reads, "read")
    _touch(launched, writes, "write")
    return launched


def launch_where(condition: torch.Tensor, first: torch.Tensor, second: torch.Tensor) -> Launched | None:
    """Launch `torch.where`. Of each of its two sides, it uses only the elements that the condition picks."""
    if memory.is_made_up(condition) or npu.queue.recording or not (condition.shape == first.shape == second.shape):
        return launch("where", [condition, first, second])
    if launched := launch("where", [condition]):
        picked = memory.host(condition).numpy()
        for side, rows in ((first, picked), (second, ~picked)):
            touch_rows(launched, side, "read", *np.nonzero(rows))
    return launched


def launch_copy(what: str, destination: torch.Tensor, source: torch.Tensor, kind: str) -> Launched | None:
    """Launch a copy. If another stream uses its destination, only the elements that it changes count as written."""
    store = memory.backing(destination)
    is_shared = store and store.shadow and len(store.shadow.accesses) > 1 and not store.made_up
    is_alike = source.is_cpu and (source.shape, source.dtype) == (destination.shape, destination.dtype)
    if is_shared and is_alike and source.dim() and not npu.queue.recording:
        launched, changed = launch(what, kind=kind), memory.host(destination) != source
        touch(launched, destination, regions.of_tensor(destination), "rewrite")
        touch_rows(launched, destination, "write", *np.nonzero(changed.numpy()))
        return launched
    return launch(what, [source], [destination], kind)


def latest() -> Launched | None:
    """Return what `launch` has just returned."""
    return _latest


def made(launched: Launched | None, results: Iterable[torch.Tensor]) -> None:
    if launched:
        _touch(launched, results, "write")


def _touch(launched: Launched, tensors: Iterable[torch.Tensor], mode: Mode) -> None:
    for tensor in tensors:
        if (store := memory.backing(tensor)) is None:
            continue
        if store.cells is not None and not store.is_cache and npu.scope == "runner" and launched.kind != "kernel":
            shadow_of(store).memory = STAGED_KV
        if not store.is_cache or (launched.kind in ("copy", "download") and npu.scope == "runner"):
            npu.races.touch(shadow_of(store), Access(launched, regions.of_tensor(tensor), mode))
        elif npu.scope != "runner":  # A kernel gets the whole cache. Only the ledger knows which part it touches.
            _layer_kernels[store.address] = _layer_kernels.get(store.address, (launched,))[0], launched


def touch(launched: Launched | None, tensor: torch.Tensor, region: Region, mode: Mode) -> None:
    """Add a part of a tensor to what a launch touches. Inside a graph, the launch is the replay."""
    if (launched := launched or running_replay()) and (store := memory.backing(tensor)):
        npu.races.touch(shadow_of(store), Access(launched, region, mode))


def touch_rows(launched: Launched | None, tensor: torch.Tensor, mode: Mode, *index: Any) -> None:
    if npu.races.is_on:
        touch(launched, tensor, regions.of_tensor(tensor, *map(np.array, index)), mode)


def touch_cache(tensor: torch.Tensor, mode: Mode, *index: Any) -> None:
    """Say which part of a cache the current layer's kernels touch. Block 0 is padding.

    The first kernel that got the cache counts as the writer, and the last one as the reader. Which kernel reads a
    state before it is replaced is not known, so a write does not race with the reads of its own layer.
    """
    if not npu.races.is_on:
        return
    with torch._C.DisableTorchFunction():  # Otherwise each question about the tensor costs a call of the counter.
        store, region = memory.backing(tensor), regions.of_tensor(tensor, *map(np.array, index), first_from=1)
    launched = running_replay()
    if not launched and store and store.address in _layer_kernels:
        first, last = _layer_kernels[store.address]
        launched = last if mode == "read" else first._replace(after=joined(last.after, {last.agent: last.number}))
    if store and launched:
        npu.races.touch(shadow_of(store), Access(launched, region, mode))


def leave_layer() -> None:
    _layer_kernels.clear()


def _capture(tensors: Iterable[torch.Tensor], mode: Mode) -> None:
    for tensor in tensors:
        if (store := memory.backing(tensor)) is None:
            continue
        addresses_in_graph.add(store.address)
        if run_spec().finds_races and not store.made_up:  # A graph's activations are its own.
            key = tensor.data_ptr(), tensor.shape, tensor.stride(), mode
            _captured[key] = shadow_of(store), regions.of_tensor(tensor), mode


def take_captured() -> Captured:
    global _captured
    taken, _captured = _captured, {}
    return taken


def replay(captured: Captured) -> None:
    global _replay
    if _replay := launch("a graph's replay", kind="replay"):
        for shadow, region, mode in captured.values():
            npu.races.touch(shadow, Access(_replay, region, mode))


def running_replay() -> Launched | None:
    return _replay if npu.queue.is_draining and this_process().on_main_thread() else None


def last_replay() -> Launched | None:
    return _replay
