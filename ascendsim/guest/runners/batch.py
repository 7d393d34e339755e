"""What the light runner knows of its requests, and one step of them as `interfaces.Step`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ascendsim.guest.npu.hashed_model import HashedModel, Sequences

KVCaches = Mapping[str, Sequence[torch.Tensor]]


@dataclass
class _Request:
    tokens: list[int]  # the prompt, and what has been sampled
    prompt_length: int
    blocks: list[int]
    computed: int


class Requests(dict[str, _Request]):
    def follow(self, scheduled: Any) -> None:
        """Apply a SchedulerOutput."""
        for name in scheduled.finished_req_ids:
            self.pop(name, None)
        for new in scheduled.scheduled_new_reqs:  # model runner V2 is sent a resumed request as a new one
            known = getattr(new, "prefill_token_ids", None)
            tokens = list(new.prompt_token_ids if known is None else known)
            self[new.req_id] = _Request(
                tokens, len(new.prompt_token_ids), list(new.block_ids[0]), new.num_computed_tokens
            )
        cached = scheduled.scheduled_cached_reqs
        resumed = getattr(cached, "resumed_req_ids", ())
        for index, name in enumerate(cached.req_ids):
            request, blocks = self[name], cached.new_block_ids[index]
            request.computed = cached.num_computed_tokens[index]
            request.blocks = ([] if name in resumed else request.blocks) + list(blocks[0] if blocks else ())
            if hasattr(cached, "num_output_tokens"):  # the scheduler drops tokens that came from a failed load
                del request.tokens[request.prompt_length + cached.num_output_tokens[index] :]


class Step:
    def __init__(
        self, requests: Requests, tokens: Mapping[str, int], caches: KVCaches, model: HashedModel, connector: Any
    ) -> None:
        self.tokens, self.layers = tokens, list(caches)
        self._caches, self._model, self._connector = caches, model, connector
        self._batch = [requests[name] for name in tokens]
        block_size = next(iter(caches.values()))[0].shape[1]
        spans = [range(r.computed, r.computed + count) for r, count in zip(self._batch, tokens.values(), strict=True)]
        tables = [np.array(request.blocks) for request in self._batch]
        positions = [np.arange(span.start, span.stop) for span in spans]
        self._slots = np.concatenate(
            [
                table[at // block_size] * block_size + at % block_size
                for table, at in zip(tables, positions, strict=True)
            ]
        )
        self._sequences = Sequences(np.cumsum(list(tokens.values())).tolist(), [span.stop for span in spans], tables)
        # A position past the last known token is one whose sample the scheduler has already thrown away.
        ids = [
            (request.tokens[span.start : span.stop] + [0] * len(span))[: len(span)]
            for request, span in zip(self._batch, spans, strict=True)
        ]
        model.begin(np.concatenate(ids), np.concatenate(positions))

    def wait_for_load(self, layer: str) -> None:
        if self._connector:
            self._connector.wait_for_layer_load(layer)

    def attend(self, layer: str) -> None:
        keys, values = self._caches[layer][0], self._caches[layer][1]
        self._model.write(keys, values, self._slots)
        self._model.attend(keys, values, self._sequences)

    def save(self, layer: str) -> None:
        if self._connector:
            self._connector.save_kv_layer(layer, self._caches[layer], None)

    def sample(self) -> dict[str, int]:
        sampled = self._model.sample(self._model.end()[np.array(self._sequences.query_ends) - 1])
        rows = zip(self.tokens, self._batch, self._sequences.kv_lengths, sampled, strict=True)
        return {name: token for name, request, end, token in rows if end >= len(request.tokens)}
