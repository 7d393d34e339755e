"""Each row of the model's output carries the hash of its token. The runner's own indexing moves it, as it moves KV."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.protocol import oracle

_HASH_CELLS = 8


def cells_for_hashes(hidden_states: Any) -> NDArray[np.uint8]:
    if not isinstance(hidden_states, torch.Tensor) or hidden_states.dim() != 2:
        unsupported("a model whose output is not one hidden state for each token")
    return memory.cells(hidden_states, writing=True)[:, :_HASH_CELLS]


def hashes_in(hidden_states: torch.Tensor) -> oracle.Hashes:
    if npu.queue.stalled or npu.queue.recording:
        unsupported("logits that are computed inside a graph, or before its parameters are updated")
    if not memory.holds_kv(hidden_states):
        unsupported("the way from the model's output to its logits")
    return np.ascontiguousarray(memory.cells(hidden_states)[:, :_HASH_CELLS]).view(np.uint64)[:, 0]
