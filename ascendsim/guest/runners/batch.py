"""This module holds what the light runner knows about its requests, and gives one step as an `interfaces.Step`."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascendsim.guest.compat import adapters
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import has, probe
from ascendsim.guest.model import images
from ascendsim.guest.model.caches import TokenCache
from ascendsim.guest.model.costs import PassCosts
from ascendsim.guest.model.layers import Layer
from ascendsim.guest.model.ledger import Ledger
from ascendsim.guest.model.rows import Blocks, History, Row
from ascendsim.protocol import oracle
from ascendsim.protocol.request_ids import request_number

Sampled = dict[str, tuple[int, list[int]]]  # for each request: a position, and the tokens from there on


@dataclass
class Request:
    """This is what the light runner knows about one request."""

    tokens: list[int]  # the prompt, and what has been sampled
    prompt_length: int
    blocks: list[list[int]]  # for each KV cache group
    computed: int
    images: list[Any]  # vLLM's MultiModalFeatureSpec
    checked: bool
    given: Any  # vLLM's NewRequestData
    last_position: int  # of the token whose step gives the last output
    scheduled: int | None = None  # This was its length in its last step, with all the drafts.
    kept: int = 0  # This was its length without the wrong drafts.


class Requests(dict[str, Request]):
    """These are a worker's requests, by their ids."""

    def __init__(self, ledger: Ledger, config: Any) -> None:
        self._ledger, self.config = ledger, config

    def follow(self, scheduled: Any) -> None:
        """Apply a SchedulerOutput."""
        for name in scheduled.finished_req_ids:
            self.pop(name, None)
        self._ledger.forget(scheduled.finished_req_ids)
        for new in scheduled.scheduled_new_reqs:
            if new.sampling_params is None:
                unsupported("pooling on the light runner. Use the real one")
            if probe(new, "prompt_embeds") is not None:
                unsupported("a prompt of embeddings on the light runner. Use the real one")
            tokens = np.asarray(adapters.known_tokens(new)).tolist()
            self[new.req_id] = Request(
                tokens=tokens,
                prompt_length=len(new.prompt_token_ids),
                blocks=[list(each) for each in new.block_ids],
                computed=new.num_computed_tokens,
                images=list(new.mm_features or ()),
                given=new,
                checked=(request_number(new.req_id) or 0) in run_spec().sample,
                last_position=len(new.prompt_token_ids) + new.sampling_params.max_tokens - 2,
            )
            self._ledger.histories.pop(new.req_id, None)
        cached = scheduled.scheduled_cached_reqs
        resumed, counts_output = probe(cached, "resumed_req_ids", ()), has(cached, "num_output_tokens")
        for index, name in enumerate(cached.req_ids):
            request, blocks = self[name], cached.new_block_ids[index]
            request.computed = cached.num_computed_tokens[index]
            if name in resumed:
                request.blocks, request.scheduled = [[] for _ in request.blocks], None
            for table, new_blocks in zip(request.blocks, blocks or (), strict=False):
                table += new_blocks
            if counts_output:  # the scheduler drops tokens that came from a failed load
                del request.tokens[request.prompt_length + cached.num_output_tokens[index] :]

    def extend(self, sampled: Sampled) -> None:
        for name, (position, tokens) in sampled.items():
            if name in self:
                self[name].tokens[position:] = tokens

    def hashed_from(self, request: Request, length: int) -> int | None:
        """Return the first position whose hashes this step computes, or None if it computes none of this request's.

        A sparse sample skips most decode steps, and makes up for them when their block gets full. Others can reuse a
        block only from then on, so they always find the right KV in it.
        """
        sample, in_prompt = run_spec().sample, request.computed < request.prompt_length
        if adapters.has_choices(request.given.sampling_params):  # A grammar refuses a token that was not computed.
            return request.computed
        if not request.checked:  # A checked request may reuse the prompt's KV of this one.
            return request.computed if in_prompt and sample.shared_prompts and sample.share > 0 else None
        if in_prompt or not sample.sparse or not (size := self._block_to_make_up):
            return request.computed
        if length // size == request.computed // size and length <= request.last_position:
            return None
        return max(request.computed - request.computed % size, request.prompt_length)

    @functools.cached_property
    def _block_to_make_up(self) -> int | None:
        """Return the size of a block, if steps can be made up for later. With states or windows, they cannot."""
        caches = [cache for layer in self._ledger.layers for cache in layer.caches]
        whole = all(type(cache) is TokenCache and cache.is_whole for cache in caches)
        return min(cache.block_size for cache in caches) if whole and not self.config.speculative_config else None


_NO_WINDOW = contextlib.nullcontext()


class Step:
    """This is the `interfaces.Step` that a runner's mock gets."""

    def __init__(self, requests: Requests, scheduled: Any, ledger: Ledger, costs: PassCosts, connector: Any) -> None:
        self._layers = ledger.layers_by_attention
        self.tokens, self.layers = dict(scheduled.num_scheduled_tokens), list(self._layers)
        self.accepted: dict[str, list[int]] = {}  # the drafts before the token that `sample` gives
        self._requests, self._ledger, self._costs, self._connector = requests, ledger, costs, connector
        self._drafts = scheduled.scheduled_spec_decode_tokens
        self._lengths = {name: requests[name].computed + count for name, count in self.tokens.items()}
        self._unvisited = set(self.layers)
        self._others: list[Layer] = []  # The first layer stands for these.

    def begin(self, tokens_of: Callable[[Request, range], list[int]]) -> None:
        ledger, rows = self._ledger, []
        spoilt = ledger.take_over()[1] if ledger.stages.index else set()
        for name, length in self._lengths.items():
            request = self._requests[name]
            if (start := self._requests.hashed_from(request, length)) is not None or name in self._drafts:
                row = self._row(name, request, request.computed if start is None else start, tokens_of)
                row.spoilt = name in spoilt
                rows += [] if start is None else [row]
            request.scheduled = length
        ledger.begin(rows)
        self._costs.begin()

    def _row(self, name: str, request: Request, start: int, tokens_of: Callable[[Request, range], list[int]]) -> Row:
        """Return the request's row. It ends with the last draft that is right, so no state has to be taken back."""
        if name not in self._ledger.histories:
            self._ledger.histories[name] = History(images.expanded(request.tokens, request.images), request.given)
        history, scheduled = self._ledger.histories[name], self._lengths[name]
        span = range(min(start, len(history)), scheduled - len(self._drafts.get(name, ())))
        # A position past the last known token is one whose sample the scheduler has already thrown away.
        history.put(span.start, (tokens_of(request, span) + [0] * len(span))[: len(span)])
        length = span.stop
        is_padded = request.computed < history.given  # Drafts that come with the end of a prompt are only padding.
        while length < scheduled and not is_padded and _is_draft_right(history, length):
            history.put(length, [oracle.DRAFT])
            length += 1
        self.accepted[name] = [oracle.DRAFT] * (length - span.stop)
        # The real ranks may have kept fewer drafts than a follower, whose states are then ahead of the step.
        is_ahead = start < request.kept and this_process().spec.instance in run_spec().followed
        request.kept, blocks = length, [Blocks(np.array(table)) for table in request.blocks]
        row = Row(name, history, 0, start, length, blocks, request.checked and not is_ahead)
        row.scheduled, row.scheduled_before = scheduled, request.scheduled
        if state := next((each.spec for each in self._ledger.layers if each.spec.checkpoint_alignment), None):
            row.checkpoint = adapters.state_checkpoint(self._requests.config, state, start, length)
        return row

    def shorten(self) -> None:
        """Let one layer stand for all. Use this only if neither a mock nor the connector acts at each layer."""
        self._others = [each for name in self.layers[1:] for each in self._layers[name]] if self._ledger.rows else []
        self.layers = self.layers[:1]
        self._unvisited = set(self.layers)

    def wait_for_load(self, layer: str) -> None:
        if self._connector:
            self._connector.wait_for_layer_load(layer)

    def attend(self, layer: str) -> None:
        self._unvisited.discard(layer)
        for each in self._layers[layer]:
            self._ledger.write(each)
        with adapters.attending(self._connector) if self._connector else _NO_WINDOW:
            for each in self._layers[layer]:
                self._ledger.visit(each)
        for other in self._others:
            self._ledger.visit(other)

    def save(self, layer: str) -> None:
        if self._connector:
            self._connector.save_kv_layer(layer, self._layers[layer][0].spec.own, adapters.attention_metadata())

    def sample(self) -> dict[str, int]:
        ledger = self._ledger
        if self._unvisited:
            unsupported(f"a forward pass that does not attend in {min(self._unvisited)}")
        self._costs.end(sum(self.tokens.values()), list(self.tokens.values()), list(self._lengths.values()))
        if ledger.stages.index < ledger.stages.count - 1:
            ledger.hand_on()
            return {}
        last = [name for name, length in self._lengths.items() if length >= len(self._requests[name].tokens)]
        rows = [row for row in ledger.rows if row.name in last]
        if not rows and ledger.ranks.count == 1:
            return dict.fromkeys(last, oracle.NOT_COMPUTED)
        hashes = np.array([row.history.outputs(row.length - 1) | np.uint64(row.spoilt) for row in rows], np.uint64)
        computed = zip((row.name for row in rows), ledger.sample(hashes), strict=True)
        return dict.fromkeys(last, oracle.NOT_COMPUTED) | dict(computed)


def _is_draft_right(history: History, position: int) -> bool:
    [right] = oracle.next_tokens(history.prefixes[[position - 1]], run_spec().shape)
    return right == oracle.DRAFT and not history.has_choices
