"""This module holds what the light runner knows about its requests, and gives one step as an `interfaces.Step`."""

import contextlib
import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ascendsim import oracle
from ascendsim.guest.compat import adapters
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.model.hashed_model import HashedModel, Sequences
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
    checked: bool
    last_position: int  # of the token whose step gives the last output


class Requests(dict[str, Request]):
    block_size: int

    def follow(self, scheduled: Any) -> None:
        """Apply a SchedulerOutput."""
        for name in scheduled.finished_req_ids:
            self.pop(name, None)
        for new in scheduled.scheduled_new_reqs:  # model runner V2 is sent a resumed request as a new one
            known = getattr(new, "prefill_token_ids", None)
            tokens = np.asarray(new.prompt_token_ids if known is None else known).tolist()
            fields = (
                list(new.block_ids[0]) if new.block_ids else [],
                new.num_computed_tokens,
                list(new.mm_features or ()),
            )
            checked = (request_number(new.req_id) or 0) in run_spec().sample
            last_position = len(new.prompt_token_ids) + new.sampling_params.max_tokens - 2
            self[new.req_id] = Request(tokens, len(new.prompt_token_ids), *fields, checked, last_position)
        cached = scheduled.scheduled_cached_reqs
        resumed, counts_output = getattr(cached, "resumed_req_ids", ()), hasattr(cached, "num_output_tokens")
        for index, name in enumerate(cached.req_ids):
            request, blocks = self[name], cached.new_block_ids[index]
            request.computed = cached.num_computed_tokens[index]
            if blocks or name in resumed:
                request.blocks = ([] if name in resumed else request.blocks) + list(blocks[0] if blocks else ())
            if counts_output:  # the scheduler drops tokens that came from a failed load
                del request.tokens[request.prompt_length + cached.num_output_tokens[index] :]

    def extend(self, sampled: Sampled) -> None:
        for name, (position, tokens) in sampled.items():
            if name in self:
                self[name].tokens[position:] = tokens


def _hashed_from(request: Request, length: int, block_size: int) -> int | None:
    """Return the first position whose hashes this step computes, or None if it computes none of this request's.

    A sparse sample skips most decode steps, and makes up for them when their block gets full. Others can reuse a block
    only from then on, so they always find the right KV in it.
    """
    sample, in_prompt = run_spec().sample, request.computed < request.prompt_length
    if not request.checked:  # A checked request may reuse the prompt's KV of this one.
        return request.computed if in_prompt and sample.shared_prompts and sample.share > 0 else None
    if in_prompt or not sample.sparse:
        return request.computed
    if length // block_size == request.computed // block_size and length <= request.last_position:
        return None
    return max(request.computed - request.computed % block_size, request.prompt_length)


def _drafts(name: str, tokens: list[int], count: int) -> list[int]:
    """Return draft tokens that are right as often as the scenario says. Every rank draws the same tokens."""
    run, drafts = run_spec(), list[int]()
    rng = random.Random(f"{run.seed}/{name}/{len(tokens)}")
    while len(drafts) < count and rng.random() < run.draft_acceptance:
        drafts += oracle.expected_tokens(run.shape, tokens + drafts, [0])
    return drafts + [run.shape.vocab_size] * (count - len(drafts))  # no token at all, so it is rejected


_NO_WINDOW = contextlib.nullcontext()


class Step:
    def __init__(
        self, requests: Requests, scheduled: Any, caches: KVCaches, model: HashedModel, connector: Any
    ) -> None:
        self.tokens, self.layers = dict(scheduled.num_scheduled_tokens), list(caches)
        self.accepted: dict[str, list[int]] = {}  # the drafts before the token that `sample` gives
        self._caches, self._model, self._connector = caches, model, connector
        self._draft_layers = set(self.layers[model.layers :])
        self._batch = [requests[name] for name in self.tokens]
        self._drafts = {
            name: _drafts(name, requests[name].tokens, len(drafts))
            for name, drafts in scheduled.scheduled_spec_decode_tokens.items()
        }
        self._lengths = [r.computed + count for r, count in zip(self._batch, self.tokens.values(), strict=True)]
        self._starts = {
            row: start
            for row, request in enumerate(self._batch)
            if (start := _hashed_from(request, self._lengths[row], requests.block_size)) is not None
        }
        late = {row: self._batch[row].computed - start for row, start in self._starts.items()}
        ends = list(itertools.accumulate(count + late.get(row, 0) for row, count in enumerate(self.tokens.values())))
        self._positions, self._slots, tables = np.zeros(ends[-1], np.int64), np.full(ends[-1], -1), {}
        block_size = next(iter(caches.values())).keys.shape[1]
        parts = requests.block_size // block_size  # a scheduler's block may be several of the kernel's
        for row, start in self._starts.items():
            at = np.arange(start, self._lengths[row])
            tables[row] = (np.array(self._batch[row].blocks)[:, None] * parts + np.arange(parts)).ravel()
            self._positions[ends[row] - len(at) : ends[row]] = at
            self._slots[ends[row] - len(at) : ends[row]] = tables[row][at // block_size] * block_size + at % block_size
        self._sequences = Sequences(ends, self._lengths, tables, list(self._starts), late)

    def begin(self, tokens_of: Callable[[Request, range], list[int]]) -> None:
        ids, names = np.zeros(len(self._positions), np.int64), list(self.tokens)
        for row, start in self._starts.items():
            span, end = range(start, self._lengths[row]), self._sequences.query_ends[row]
            # A position past the last known token is one whose sample the scheduler has already thrown away.
            known = (tokens_of(self._batch[row], span) + self._drafts.get(names[row], []))[: len(span)]
            ids[end - len(span) : end - len(span) + len(known)] = known
        self._model.begin(ids, self._positions)

    def shorten(self) -> None:
        """Let one layer stand for all, if the step hashes nothing."""
        if not self._starts:
            del self.layers[1:]

    def wait_for_load(self, layer: str) -> None:
        if self._connector:
            self._connector.wait_for_layer_load(layer)

    def attend(self, layer: str) -> None:
        keys, values = self._caches[layer].keys, self._caches[layer].values
        if self._sequences.hashed:
            self._model.write(keys, values, self._slots)
        window = adapters.attending(self._connector) if self._connector else _NO_WINDOW
        with window:
            if layer not in self._draft_layers:  # a drafter's KV decides no token
                self._model.attend(keys, values, self._sequences)

    def save(self, layer: str) -> None:
        if self._connector:
            self._connector.save_kv_layer(layer, self._caches[layer].own, adapters.attention_metadata())

    def sample(self) -> dict[str, int]:
        if len(self.layers) < len(self._caches) and not self._starts:
            self._model.skip_other_layers()
        summed = self._model.end()
        if summed is None:  # a later pipeline stage samples
            return {}
        rows = zip(self.tokens, self._batch, self._lengths, self._sequences.query_ends, strict=True)
        last = {name: end - 1 for name, request, length, end in rows if length >= len(request.tokens)}
        if not self._drafts:
            names = list(self.tokens)
            hashed = {name: last[name] for row in self._starts if (name := names[row]) in last}
            computed = self._model.sample(summed[list(hashed.values())])
            return dict.fromkeys(last, oracle.NOT_COMPUTED) | dict(zip(hashed, computed, strict=True))
        wanted = {name: range(row - len(self._drafts.get(name, ())), row + 1) for name, row in last.items()}
        tokens, sampled = iter(self._model.sample(summed[[row for own in wanted.values() for row in own]])), {}
        for name, own in wanted.items():
            verified, drafts = [next(tokens) for _ in own], self._drafts.get(name, [])
            count = next((index for index, draft in enumerate(drafts) if draft != verified[index]), len(drafts))
            self.accepted[name], sampled[name] = verified[:count], verified[count]
        return sampled
