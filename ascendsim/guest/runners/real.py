"""The `real` runner is the target's own. The hash transformer is computed beside its forward pass.

The last layer's hashes are written into the model's output. They reach the sampler through the runner's own
indexing, and `compute_logits` turns them into the tokens that the sampler then "finds".
"""

import contextlib
import functools
from typing import Any

import numpy as np
import torch

from ascendsim.guest.compat import adapters
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.unsupported import note, unsupported
from ascendsim.guest.model import embeddings
from ascendsim.guest.model.hashed_model import HashedModel
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.runners import steps
from ascendsim.guest.runners.warm_up import WarmUp

_HASH_CELLS = 8


class _Hooks:
    def __init__(self, hashed: HashedModel, warm_up: WarmUp) -> None:
        self._hashed, self._warm_up = hashed, warm_up
        self._tokens: list[int] | None = None

    @attribution.transparent
    def forward(self, forward: Any, *args: Any, **kwargs: Any) -> Any:
        if npu.warming_up and not npu.queue.recording:
            steps.model_called("dummy")
            if kwargs.get("inputs_embeds") is not None:
                kwargs["inputs_embeds"] = torch.empty_like(kwargs["inputs_embeds"])
            with self._warm_up.shortened():
                return forward(*args, **kwargs)
        given = dict(zip(("input_ids", "positions"), args, strict=False)) | kwargs
        input_ids, positions, embedded = map(given.get, ("input_ids", "positions", "inputs_embeds"))
        if positions is None:
            unsupported("a model that is given no positions")
        if self._hashed.stages.index:
            npu.queue.launch(lambda: self._hashed.begin(None, None))
        elif embedded is not None:
            kwargs["inputs_embeds"] = torch.empty_like(embedded)
            npu.queue.launch(lambda: self._hashed.begin(embeddings.ids_in(embedded), memory.values(positions)))
        else:
            npu.queue.launch(lambda: self._hashed.begin(memory.values(input_ids), memory.values(positions)))
        if steps.graph_mode() == "PIECEWISE":
            npu.timeline.count("device_ops", "graph replay", self._hashed.layers + 1)
            npu.timeline.in_piece = True
        unused = npu.warming_up and self._warm_up.is_out_of_reach(positions.shape[-1])
        with self._warm_up.shortened() if unused else contextlib.nullcontext():
            output = forward(*args, **kwargs)
        npu.timeline.in_piece = False
        if self._hashed.stages.index < self._hashed.stages.count - 1:
            npu.queue.launch(self._hashed.end)
            return output
        if not isinstance(output, torch.Tensor) or output.shape[:-1] != positions.shape[-1:]:
            unsupported("a model whose output is not one hidden state for each token")
        rows = memory.cells(output, writing=True)[:, :_HASH_CELLS]
        npu.queue.launch(lambda: np.copyto(rows, np.asarray(self._hashed.end())[:, None].view(np.uint8)))
        return output

    @attribution.transparent
    def embed_multimodal(self, embed: Any, cache: embeddings.EncoderCache, **inputs: Any) -> Any:
        made = embed(**inputs)
        cache.fresh += [] if npu.warming_up else made
        return made

    @attribution.transparent
    def embed_input_ids(self, embed: Any, input_ids: Any, multimodal_embeddings: Any = None, **options: Any) -> Any:
        pieces = list(multimodal_embeddings if multimodal_embeddings is not None else ())
        output = embed(input_ids, multimodal_embeddings and [torch.empty_like(piece) for piece in pieces], **options)
        ids = memory.values(input_ids).astype(np.int64)
        if pieces and not npu.warming_up:
            rows = np.flatnonzero(memory.values(options["is_multimodal"]))
            ids[rows] = np.concatenate(list(map(embeddings.ids_in, pieces)))
        embeddings.stamp(output, ids)
        return output

    @attribution.transparent
    def compute_logits(self, compute_logits: Any, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if not npu.warming_up:
            if npu.queue.stalled or npu.queue.recording:
                unsupported("logits that are computed inside a graph, or before its parameters are updated")
            if not memory.holds_kv(hidden_states):
                unsupported("the way from the model's output to its logits")
            summed = np.ascontiguousarray(memory.cells(hidden_states)[:, :_HASH_CELLS]).view(np.uint64)[:, 0]
            self._tokens = self._hashed.sample(summed)
        return compute_logits(torch.empty_like(hidden_states), *args, **kwargs)

    def fill(self, sampled: torch.Tensor) -> None:
        if self._tokens is not None and sampled.numel() == len(self._tokens):
            memory.host(sampled).view(-1).copy_(torch.tensor(self._tokens))
            if store := memory.backing(sampled):
                store.made_up = False
            self._tokens = None

    def sample_in_one_kernel(self, logits: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        npu.timeline.count("device_ops", "sample")
        sampled = torch.empty(len(logits), dtype=torch.int64, device=logits.device)
        self.fill(sampled)
        return sampled

    @attribution.transparent
    def must_sample(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        output = method(*args, **kwargs)
        if self._tokens:  # or else its zeros would look like wrong KV
            unsupported("this target's sampler")
        return output


def attach(worker: Any, hashed: HashedModel, encoder_cache: embeddings.EncoderCache | None) -> None:
    runner, model = worker.model_runner, worker.model_runner.get_model()
    hooks = _Hooks(hashed, WarmUp(worker, hashed.layers))
    hashed.on_begin = lambda tokens, positions: steps.model_called(
        "ordinary", *(() if tokens is None else (tokens, positions))
    )
    if adapters.bypass_compiler(model):
        note(adapters.COMPILER_BYPASSED)
    model.forward = functools.wraps(model.forward)(functools.partial(hooks.forward, model.forward))
    model.compute_logits = functools.partial(hooks.compute_logits, model.compute_logits)
    if encoder_cache is not None:
        model.embed_multimodal = functools.partial(hooks.embed_multimodal, model.embed_multimodal, encoder_cache)
        model.embed_input_ids = functools.partial(hooks.embed_input_ids, model.embed_input_ids)
    npu.on_argmax = hooks.fill
    adapters.replace_sampling_kernel(hooks.sample_in_one_kernel)
    last_step = "sample_tokens" if hasattr(runner, "sample_tokens") else "execute_model"
    setattr(runner, last_step, functools.partial(hooks.must_sample, getattr(runner, last_step)))
