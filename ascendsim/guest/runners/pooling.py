"""A pooling model gives numbers in place of a token. Each of them carries the token that the oracle would give next."""

from typing import Any

import torch

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import probe
from ascendsim.guest.model import hidden
from ascendsim.guest.model.ledger import Ledger
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.protocol import oracle


def pool(ledger: Ledger, forward: Any, hidden_states: Any, pooling_metadata: Any, *args: Any, **kwargs: Any) -> Any:
    """Run the model's own pooler for its shapes. The values come from the last row that it was given for a request."""
    with npu.within("model"):
        outputs = forward(hidden_states, pooling_metadata, *args, **kwargs)
    if npu.warming_up:
        return outputs
    if any(probe(each, "late_interaction_params") for each in pooling_metadata.pooling_params):
        unsupported("late interaction, which computes a score from the outputs of two requests")
    rows = memory.values(pooling_metadata.pooling_cursor.last_token_indices_gpu)
    tokens = ledger.sample(hidden.hashes_in(hidden_states)[rows])
    npu.queue.launch(lambda: ledger.begin(()))
    if isinstance(outputs, torch.Tensor):
        return memory.adopt(torch.stack([_filled(each, token) for each, token in zip(outputs, tokens, strict=True)]))
    if not isinstance(outputs, list) or not all(isinstance(each, torch.Tensor | None) for each in outputs):
        unsupported("a pooler whose output is not one tensor for each request")
    return [
        each if each is None else memory.adopt(_filled(each, token))
        for each, token in zip(outputs, tokens, strict=True)
    ]


def _filled(output: torch.Tensor, token: int) -> torch.Tensor:
    return torch.full(output.shape, oracle.pooled(token), dtype=torch.float32, device=memory.CPU)
