"""The `real` runner: the target's own, with the hash transformer computed beside its forward pass.

The last layer's hashes are written into the model's output. They reach the sampler through the runner's own
indexing, and `compute_logits` turns them into the tokens that the sampler then "finds".
"""

import functools
from typing import Any

import numpy as np
import torch

from ascendsim.guest import adapters, blame
from ascendsim.guest.gaps import gap, note
from ascendsim.guest.npu import aten, memory, streams
from ascendsim.guest.npu.hashed_model import HashedModel

_HASH_CELLS = 8


class _Hooks:
    def __init__(self, hashed: HashedModel) -> None:
        self._hashed = hashed
        self._tokens: list[int] | None = None

    @blame.transparent
    def forward(self, forward: Any, *args: Any, **kwargs: Any) -> Any:
        if streams.warming_up and not streams.recording():
            return forward(*args, **kwargs)
        given = dict(zip(("input_ids", "positions"), args, strict=False)) | kwargs
        input_ids, positions = given.get("input_ids"), given.get("positions")
        if input_ids is None or positions is None or positions.dim() != 1:
            gap("a model whose inputs are not token ids and positions")
        streams.launch(lambda: self._hashed.begin(memory.values(input_ids), memory.values(positions)))
        output = forward(*args, **kwargs)
        if not isinstance(output, torch.Tensor) or output.shape[:-1] != positions.shape:
            gap("a model whose output is not one hidden state for each token")
        rows = memory.cells(output, writing=True)[:, :_HASH_CELLS]
        streams.launch(lambda: np.copyto(rows, self._hashed.end()[:, None].view(np.uint8)))
        return output

    @blame.transparent
    def compute_logits(self, compute_logits: Any, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if not streams.warming_up:
            if streams.stalled() or streams.recording():
                gap("logits that are computed inside a graph, or before its parameters are updated")
            if not memory.holds_kv(hidden_states):
                gap("the way from the model's output to its logits")
            summed = np.ascontiguousarray(memory.cells(hidden_states)[:, :_HASH_CELLS]).view(np.uint64)[:, 0]
            self._tokens = self._hashed.sample(summed)
        return compute_logits(torch.empty_like(hidden_states), *args, **kwargs)

    def fill(self, sampled: torch.Tensor) -> None:
        if self._tokens is not None and sampled.numel() == len(self._tokens):
            memory.host(sampled).view(-1).copy_(torch.tensor(self._tokens))
            self._tokens = None

    def sample_in_one_kernel(self, logits: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        sampled = torch.empty(len(logits), dtype=torch.int64, device=logits.device)
        self.fill(sampled)
        return sampled

    @blame.transparent
    def must_sample(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        output = method(*args, **kwargs)
        if self._tokens:  # or else its zeros would look like wrong KV
            gap("this target's sampler")
        return output


def attach(worker: Any, hashed: HashedModel) -> None:
    runner, hooks = worker.model_runner, _Hooks(hashed)
    model = runner.get_model()
    if adapters.bypass_compiler(model):
        note("torch.compile was bypassed. Full graphs were captured and replayed; piecewise ones ran eagerly.")
    model.forward = functools.wraps(model.forward)(functools.partial(hooks.forward, model.forward))
    model.compute_logits = functools.partial(hooks.compute_logits, model.compute_logits)
    aten.on_argmax = hooks.fill
    adapters.replace_sampling_kernel(hooks.sample_in_one_kernel)
    last_step = "sample_tokens" if hasattr(runner, "sample_tokens") else "execute_model"
    setattr(runner, last_step, functools.partial(hooks.must_sample, getattr(runner, last_step)))
