"""What the light runner knows of its requests, and one step of them as `interfaces.Step`."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ascendsim import oracle
from ascendsim.guest import adapters, this
from ascendsim.guest.npu.hashed_model import HashedModel, Sequences
from ascendsim.request_ids import request_number


@dataclass(frozen=True)
class LayerCache:
    own: Sequence[torch.Tensor]  # as the target holds it
    keys: torch.Tensor  # [block, token, ...]
    values: torch.Tensor


KVCaches = Mapping[str, LayerCache]
Sampled = dict[str, tuple[int, list[int]]]  # for each request: a position, and the tokens from there on


@dataclass
class Request:
    tokens: list[int]  # the prompt, and what has been sampled
    prompt_length: int
    blocks: list[int]
    computed: int
    images: list[Any]  # vLLM's MultiModalFeatureSpec


class Requests(dict[str, Request]):
    block_size: int

    def follow(self, scheduled: Any) -> None:
        """Apply a SchedulerOutput."""
        for name in scheduled.finished_req_ids:
            self.pop(name, None)
        for new in scheduled.scheduled_new_reqs:  # model runner V2 is sent a resumed request as a new one
            known = getattr(new, "prefill_token_ids", None)
            tokens = list(map(int, new.prompt_token_ids if known is None else known))
            fields = (
                list(new.block_ids[0]) if new.block_ids else [],
                new.num_computed_tokens,
                list(new.mm_features or ()),
            )
            self[new.req_id] = Request(tokens, len(new.prompt_token_ids), *fields)
        cached = scheduled.scheduled_cached_reqs
        resumed = getattr(cached, "resumed_req_ids", ())
        for index, name in enumerate(cached.req_ids):
            request, blocks = self[name], cached.new_block_ids[index]
            request.computed = cached.num_computed_tokens[index]
            request.blocks = ([] if name in resumed else request.blocks) + list(blocks[0] if blocks else ())
            if hasattr(cached, "num_output_tokens"):  # the scheduler drops tokens that came from a failed load
                del request.tokens[request.prompt_length + cached.num_output_tokens[index] :]

    def extend(self, sampled: Sampled) -> None:
        for name, (position, tokens) in sampled.items():
            if name in self:
                self[name].tokens[position:] = tokens


def _is_hashed(name: str, request: Request) -> bool:
    """A prompt's KV may be reused by a request that is checked. What an unchecked request generates is not."""
    sample = this.spec.run.sample
    return bool(sample.share) and (request.computed < request.prompt_length or (request_number(name) or 0) in sample)


def _drafts(name: str, tokens: list[int], count: int) -> list[int]:
    """A drafter that is right as often as the scenario says. Every rank draws the same."""
    run, drafts = this.spec.run, list[int]()
    rng = random.Random(f"{run.seed}/{name}/{len(tokens)}")
    while len(drafts) < count and rng.random() < run.draft_acceptance:
        drafts += oracle.expected_tokens(run.shape, tokens + drafts, [0])
    return drafts + [run.shape.vocab_size] * (count - len(drafts))  # no token at all, so it is rejected


class Step:
    def __init__(
        self, requests: Requests, scheduled: Any, caches: KVCaches, model: HashedModel, connector: Any
    ) -> None:
        self.tokens, self.layers = dict(scheduled.num_scheduled_tokens), list(caches)
        self.accepted: dict[str, list[int]] = {}  # the drafts before the token that `sample` gives
        self._caches, self._model, self._connector = caches, model, connector
        self._draft_layers = self.layers[model.layers :]
        self._batch = [requests[name] for name in self.tokens]
        self._drafts = {
            name: _drafts(name, requests[name].tokens, len(drafts))
            for name, drafts in scheduled.scheduled_spec_decode_tokens.items()
        }
        block_size = next(iter(caches.values())).keys.shape[1]
        self._spans = [
            range(r.computed, r.computed + n) for r, n in zip(self._batch, self.tokens.values(), strict=True)
        ]
        parts = requests.block_size // block_size  # a scheduler's block may be several of the kernel's
        tables = [(np.array(request.blocks)[:, None] * parts + np.arange(parts)).ravel() for request in self._batch]
        self._positions = [np.arange(span.start, span.stop) for span in self._spans]
        self._slots = np.concatenate(
            [
                table[at // block_size] * block_size + at % block_size
                for table, at in zip(tables, self._positions, strict=True)
            ]
        )
        ends = np.cumsum(list(self.tokens.values())).tolist()
        hashed = [_is_hashed(name, request) for name, request in zip(self.tokens, self._batch, strict=True)]
        self._slots[~np.repeat(hashed, list(self.tokens.values()))] = -1
        self._sequences = Sequences(ends, [span.stop for span in self._spans], tables, np.flatnonzero(hashed).tolist())

    def begin(self, tokens_of: Callable[[Request, range], list[int]]) -> None:
        # A position past the last known token is one whose sample the scheduler has already thrown away.
        ids = [
            (tokens_of(request, span) + self._drafts.get(name, []) + [0] * len(span))[: len(span)]
            for name, request, span in zip(self.tokens, self._batch, self._spans, strict=True)
        ]
        self._model.begin(np.concatenate(ids), np.concatenate(self._positions))

    def wait_for_load(self, layer: str) -> None:
        if self._connector:
            self._connector.wait_for_layer_load(layer)

    def attend(self, layer: str) -> None:
        keys, values = self._caches[layer].keys, self._caches[layer].values
        if self._sequences.hashed:
            self._model.write(keys, values, self._slots)
        with adapters.attending(self._connector):
            if layer not in self._draft_layers:  # a drafter's KV decides no token
                self._model.attend(keys, values, self._sequences)

    def save(self, layer: str) -> None:
        if self._connector:
            self._connector.save_kv_layer(layer, self._caches[layer].own, adapters.attention_metadata())

    def sample(self) -> dict[str, int]:
        summed = self._model.end()
        if summed is None:  # a later pipeline stage samples
            return {}
        wanted = [
            (name, range(end - 1 - len(self._drafts.get(name, ())), end))
            for name, request, span, end in zip(
                self.tokens, self._batch, self._spans, self._sequences.query_ends, strict=True
            )
            if span.stop >= len(request.tokens)
        ]
        tokens = iter(self._model.sample(summed[[row for _, rows in wanted for row in rows]]))
        sampled = {}
        for name, rows in wanted:
            verified, drafts = [next(tokens) for _ in rows], self._drafts.get(name, [])
            count = next((index for index, draft in enumerate(drafts) if draft != verified[index]), len(drafts))
            self.accepted[name], sampled[name] = verified[:count], verified[count]
        return sampled
