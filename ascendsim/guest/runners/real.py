"""The `real` runner is the target's own. The ledger follows its forward pass.

Each token's hash is written into the model's output. The hashes reach the sampler through the runner's own indexing,
and `compute_logits` turns them into the tokens that the sampler then "finds".
"""

import contextlib
import functools
import importlib
import inspect
import sys
from typing import Any

import numpy as np
import torch

from ascendsim.guest.compat import adapters, batches
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.scheduler_output import decode_tokens
from ascendsim.guest.instrument.unsupported import note, unsupported
from ascendsim.guest.instrument.upstream import after, has, patch, probe
from ascendsim.guest.model import embeddings, following, hidden
from ascendsim.guest.model.costs import PassCosts
from ascendsim.guest.model.ledger import Ledger
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.runners import commits, dummies, encoder_peak, passes, pooling, steps
from ascendsim.guest.runners.grammars import Grammars
from ascendsim.guest.runners.pieces import Pieces
from ascendsim.guest.runners.sampling import Sampling
from ascendsim.guest.runners.warm_up import WarmUp
from ascendsim.protocol.notes import COMPILER_BYPASSED

_RUNNER_V2 = "vllm.v1.worker.gpu.model_runner"
_BREAKABLE = "vllm.compilation.breakable_cudagraph"


class RealRunner:
    """This class wraps the methods of the target's runner and model, so that the ledger sees each pass."""

    def __init__(
        self, worker: Any, ledger: Ledger, costs: PassCosts, encoder_cache: embeddings.EncoderCache | None
    ) -> None:
        self._runner = runner = worker.model_runner
        self._ledger, self._warm_up = ledger, WarmUp(worker, costs.layers)
        self._passes, self._sampling = passes.Passes(runner, ledger, costs), Sampling()
        self._grammars = Grammars(runner, ledger, self._sampling)
        self._awaits_logits = self._has_prefill = False
        model, drafter = runner.get_model(), batches.drafter_of(runner)
        self._model = model
        self._drafts = [each for each in [probe(drafter, "model")] if isinstance(each, torch.nn.Module)]
        if adapters.bypass_compiler(torch.nn.ModuleList([model, *self._drafts])):
            npu.has_bypassed_compiler = True
            note(COMPILER_BYPASSED)
        patch(model, "forward", self.forward)
        if breakable := sys.modules.get(_BREAKABLE):
            patch(breakable.BreakableCUDAGraphCapture, "add_eager", _add_eager)
        if encoder_cache is not None:
            patch(model, "embed_multimodal", functools.partial(self.embed_multimodal, encoder_cache))
            if probe(worker.vllm_config.compilation_config, "cudagraph_mm_encoder"):
                graphs = importlib.import_module("vllm.v1.worker.encoder_cudagraph").EncoderCudaGraphManager
                patch(graphs, "execute", functools.partial(_encode_by_graph, encoder_cache))
        self._has_images = encoder_cache is not None
        if (self._has_images or runner.model_config.enable_prompt_embeds) and has(model, "embed_input_ids"):
            patch(model, "embed_input_ids", self.embed_input_ids)
        if drafter is not None:
            self._set_drafter_apart(drafter)
        if runner.model_config.runner_type == "pooling":
            patch(model.pooler, "forward", functools.partial(pooling.pool, ledger))
        else:
            patch(model, "compute_logits", self.compute_logits)
            if probe(runner, "batch_sharder"):
                patch(model, "compute_logits_local", self.compute_logits)
                patch(importlib.import_module(_RUNNER_V2), "all_to_all_vocab_shards", self.take_own_rows)
            self._sampling.attach(runner, self._grammars.settle)
            patch(runner, "sample_tokens" if has(runner, "sample_tokens") else "execute_model", self.last_call)
        if has(worker, "sample_tokens"):
            patch(worker, "sample_tokens", self.sample_tokens)
        patch(worker, "execute_model", self.execute_model)
        if (cut := run_spec().cut) and cut.skips_idle_rounds:
            dummies.skip_idle_rounds(worker)
        after(worker, "execute_dummy_batch", lambda _: costs.end_dummy())

    @functools.cached_property
    def _pieces(self) -> Pieces:
        return Pieces(self._runner.vllm_config)

    def _set_drafter_apart(self, drafter: Any) -> None:
        """Let the drafter treat the model's output like any other phantom. It has no weights, so it proposes zeros."""
        for name, _ in inspect.getmembers(type(drafter), inspect.isfunction):
            if not name.startswith("_"):
                patch(drafter, name, functools.partial(steps.within, "drafter"))
        if has(self._runner, "propose_draft_token_ids"):
            patch(self._runner, "propose_draft_token_ids", functools.partial(steps.within, "drafter"))
        for model in self._drafts:
            patch(model, "forward", functools.partial(_plain_forward, model))

    def on_kv_cache(self) -> None:
        parallel = self._runner.vllm_config.parallel_config
        whole_batch = probe(parallel, "prefill_context_parallel_size", 1) == 1
        following.Follower(self._ledger, follows_kernels=whole_batch).watch(self._runner.get_model(), *self._drafts)
        commits.follow(self._ledger)
        steps.watch_connector(self._passes.finish_drafts)
        self._warm_up.on_kv_cache(is_prefetched=any(layer.spec.is_prefetched for layer in self._ledger.layers))

    def execute_model(self, execute: Any, scheduler_output: Any, *args: Any, **kwargs: Any) -> Any:
        self._passes.follow(scheduler_output)
        self._grammars.follow(scheduler_output)
        self._has_prefill = scheduler_output.total_num_scheduled_tokens > decode_tokens(scheduler_output)
        return execute(scheduler_output, *args, **kwargs)

    def sample_tokens(self, sample: Any, grammar_output: Any, *args: Any, **kwargs: Any) -> Any:
        self._grammars.expect(grammar_output)
        return sample(grammar_output, *args, **kwargs)

    def forward(self, forward: Any, *args: Any, **kwargs: Any) -> Any:
        """Run the model's own forward pass, and write each token's hash into its output."""
        is_piecewise = steps.graph_mode() == "PIECEWISE" and not npu.queue.recording
        if npu.warming_up and not npu.queue.recording:
            steps.model_called("dummy")
            with self._pieces.capturing() if is_piecewise else contextlib.nullcontext(), self._warm_up.shortened():
                return _plain_forward(self._model, forward, *args, **kwargs)
        given = dict(zip(("input_ids", "positions"), args, strict=False)) | kwargs
        input_ids, positions, embedded = map(given.get, ("input_ids", "positions", "inputs_embeds"))
        if positions is None or not given.keys() & {"input_ids", "inputs_embeds"}:
            unsupported("a model that is given no tokens or no positions")
        npu.queue.launch(lambda: self._passes.begin(self._tokens_in(input_ids, embedded), memory.values(positions)))
        count, stages = positions.shape[-1], self._ledger.stages
        is_short = self._warm_up.shortens_steps or (npu.warming_up and self._warm_up.shortens_capture(count))
        with (
            self._warm_up.shortened() if is_short else contextlib.nullcontext(),
            self._pieces.running(has_prefill=self._has_prefill) if is_piecewise else contextlib.nullcontext(),
            npu.within("model"),
        ):
            output = forward(*args, **kwargs)
        if stages.index < stages.count - 1:
            npu.queue.launch(lambda: self._passes.end(count))
            return output
        states = output[0] if isinstance(output, tuple) else output  # The rest is for a drafter.
        cells = hidden.cells_for_hashes(states)

        def end() -> None:
            cells[...] = passes.own_share(self._passes.end(count), states)[:, None].view(np.uint8)
            self._awaits_logits = True

        npu.queue.launch(end)
        return output

    def _tokens_in(self, input_ids: Any, embedded: Any) -> Any:
        if self._ledger.stages.index:
            return None
        if embedded is None:
            return memory.values(input_ids)
        if not (self._has_images or memory.backing(embedded).cells is not None):  # type: ignore[union-attr]
            unsupported("a model that is given embeddings which did not come from its `embed_input_ids`")
        return embeddings.ids_in(embedded)

    def embed_multimodal(self, cache: embeddings.EncoderCache, embed: Any, **inputs: Any) -> Any:
        with self._warm_up.shortened() if run_spec().cut else contextlib.nullcontext(), npu.within("model"):
            if npu.warming_up:
                return encoder_peak.embed_as_at_full_size(self._runner.vllm_config, embed, inputs)
            made = embed(**inputs)
        cache.fresh += made
        return made

    def embed_input_ids(self, embed: Any, input_ids: Any, *args: Any, **options: Any) -> Any:
        """Run the model's own method, and stamp each row of its output with the token that it stands for."""
        multimodal_embeddings = args[0] if args else options.pop("multimodal_embeddings", None)
        pieces = list(multimodal_embeddings if multimodal_embeddings is not None else ())
        with npu.within("model"):
            output = embed(input_ids, multimodal_embeddings, **options) if self._has_images else embed(input_ids)
        ids = memory.values(input_ids).astype(np.int64)
        if pieces and not npu.warming_up:
            rows = np.flatnonzero(memory.values(options["is_multimodal"]))
            ids[rows] = np.concatenate(list(map(embeddings.ids_in, pieces)))
        embeddings.stamp(output, ids)
        return output

    def compute_logits(self, compute_logits: Any, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        """Read the hashes of the rows that the runner has picked, and tell the sampler their tokens."""
        is_for_prompts = not self._awaits_logits and any(row.history.has_prompt_logprobs for row in self._ledger.rows)
        if not npu.warming_up and npu.scope == "runner" and not is_for_prompts:
            hashes = self._passes.with_followers_tokens(hidden.hashes_in(hidden_states))
            self._sampling.pending.extend(filter(None, [self._ledger.sample(hashes)]))
            self._awaits_logits = False
        with npu.within("model"):
            return compute_logits(hidden_states, *args, **kwargs)

    def take_own_rows(self, exchange: Any, logits: torch.Tensor, counts: list[int], *args: Any) -> Any:
        """With batch-sharded sampling, each rank samples some of the rows. They are sorted by their ranks."""
        if self._sampling.pending:
            index = adapters.rank_group("tp").rank_in_group
            own = slice(sum(counts[:index]), sum(counts[: index + 1]))
            self._ledger.keep_samples(own)
            self._sampling.pending.extend(filter(None, [self._sampling.pending.pop()[own]]))
        return exchange(logits, counts, *args)

    def last_call(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        """Run the runner's last method of a step."""
        output = method(*args, **kwargs)
        if self._sampling.pending or self._awaits_logits:  # Otherwise the sampler's zeros would look like wrong KV.
            unsupported("this target's sampler")
        npu.queue.launch(self._passes.finish_drafts)
        npu.queue.launch(lambda: self._ledger.begin(()))
        return output


def _add_eager(add: Any, capture: Any, segment: Any) -> Any:
    """A breakable graph replays some of the model's code outside of its forward pass. It is still the model's."""
    return add(capture, functools.partial(steps.within, npu.scope, segment))


def _encode_by_graph(cache: embeddings.EncoderCache, execute: Any, /, *args: Any, **kwargs: Any) -> Any:
    with npu.within("model"):
        made = execute(*args, **kwargs)
    cache.fresh += made or ()
    return made


def _plain_forward(model: Any, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run a pass whose output decides no token: a dummy batch, or the drafter's."""
    with npu.within("model"):
        if npu.idling and run_spec().cut:
            return dummies.forward_once(model, forward, *args, **kwargs)
        return forward(*args, **kwargs)
