"""This module follows positions through the table of a rotary embedding, up to the ops that rotate with its rows.

A phantom's `rotary` is a `Table`, or the positions for which it holds rows of the table.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ascendsim.guest.npu import memory
from ascendsim.guest.npu.allocator import Backing
from ascendsim.guest.npu.device import npu

UNKNOWN = "unknown"


class Table(NamedTuple):
    """This marks a phantom as a whole rotary table, with rows for so many positions."""

    positions: int


def mark_table(module: torch.nn.Module, name: str, tensor: torch.Tensor | None) -> None:
    """This is a hook for the registration of buffers. Only a table of this name is indexed by plain positions."""
    if name == "cos_sin_cache" and tensor is not None and memory.is_phantom(tensor):
        memory.backing(tensor).rotary = Table(len(tensor))  # type: ignore[union-attr]


def follow(operands: Sequence[torch.Tensor], results: Sequence[torch.Tensor] = ()) -> None:
    """Pass rows on to the results of an op that only rearranges them. Any other op is taken to rotate with them."""
    phantoms = [(store, each.shape) for each in operands if (store := memory.backing(each)) and store.host is None]
    if not (sources := [(store, shape) for store, shape in phantoms if store.rotary is not None]):
        return
    indices = [each for each in operands if each.dtype in (torch.int32, torch.int64)]
    heirs = [store for store in map(memory.backing, results) if store and len(sources) == len(phantoms)]

    def flow() -> None:
        found = [_positions(store, shape, indices) for store, shape in sources]
        for heir in heirs:
            heir.rotary = found[0]
        if not heirs and npu.rotated is not None:
            npu.rotated += [each for each in found if not isinstance(each, Table)]

    if npu.queue.recording and heirs:  # The next op of the graph must see that it gets rows.
        flow()
    npu.queue.launch(flow)


def _positions(store: Backing, shape: torch.Size, indices: Sequence[torch.Tensor]) -> Any:
    if not isinstance(store.rotary, Table) or not indices:
        return store.rotary
    if any(map(memory.is_made_up, indices)):
        return UNKNOWN
    rows_each = max(1, shape[0] // store.rotary.positions)  # A flat view gives cosines and sines rows of their own.
    return np.concatenate([memory.values(each).ravel() for each in indices]) // rows_each
