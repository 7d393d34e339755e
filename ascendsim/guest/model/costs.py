"""This module puts a forward pass on the device's clock, from the sizes of its weights and of its caches."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from ascendsim import mocks
from ascendsim.events import to_ns
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.upstream import probe
from ascendsim.guest.instrument.user_mocks import mock_method
from ascendsim.guest.model.layers import Layer
from ascendsim.guest.npu.device import npu
from ascendsim.interfaces import Work

_KERNELS_PER_LAYER = 12
_EXPERT_COUNTS = ("n_routed_experts", "num_experts", "num_local_experts")


class PassCosts:
    """This class works out how long one worker's forward pass takes on the device.

    It counts the worker's share of the weights and of the caches, in the layers of its pipeline stage.
    """

    def __init__(self, runner: Any) -> None:
        config = runner.vllm_config
        named = dict(runner.get_model().named_parameters())
        text = config.model_config.hf_text_config
        experts = max(probe(text, name) or 0 for name in _EXPERT_COUNTS)
        tables = [weight for name, weight in named.items() if "embed_tokens" in name or "lm_head" in name]
        routed = [weight for weight in named.values() if experts and weight.dim() == 3]
        self.layers: int = config.model_config.get_num_layers(config.parallel_config)
        self._ranks = config.parallel_config.tensor_parallel_size

        # These are numbers of parameters. Only a sequence's last token goes through the LM head.
        self._head = max(map(_count, tables), default=0)
        self._experts = sum(map(_count, routed))
        self._dense = sum(map(_count, named.values())) - self._experts - sum(map(_count, tables))

        self._expert_bytes = sum(weight.nbytes for weight in routed)
        unread = sorted(weight.nbytes for weight in tables)[:-1]  # An embedding is only looked up.
        self._dense_bytes = sum(weight.nbytes for weight in named.values()) - self._expert_bytes - sum(unread)

        experts_per_token = probe(text, "num_experts_per_tok", 1)
        self._routed_share = min(experts_per_token / (experts or 1), 1)
        self._top_k: int | None = probe(text, "index_topk")
        self._kinds: list[tuple[Layer, int]] = []

    def count_caches(self, layers: Sequence[Layer]) -> None:
        """Keep one layer for each kind of cache, with the number of layers of that kind."""
        kinds = {layer: (layer.spec.group, *(each.tensor.shape for each in layer.caches)) for layer in layers}
        counts = Counter(kinds.values())
        examples = {kind: layer for layer, kind in kinds.items()}
        self._kinds = [(layer, counts[kind]) for kind, layer in examples.items()]

    def begin(self) -> None:
        npu.timeline.enter("forward")
        npu.timeline.begin_pass()

    def end(self, tokens: int, queries: Sequence[int] = (), lengths: Sequence[int] = ()) -> None:
        """End a pass, and put its time on the device's clock.

        `queries` and `lengths` have an entry for each sequence. `tokens` includes a graph's padding.
        """
        run = run_spec()
        share = self._routed_share
        attention_flops, kv_bytes = self._attention(queries, lengths)
        parameters_per_token = self._dense + self._experts * share
        sequences = max(len(queries), 1)
        share_of_experts_read = 1 - (1 - share) ** tokens
        work = Work(
            flops=2.0 * (tokens * parameters_per_token + sequences * self._head),
            memory_bytes=self._dense_bytes + self._expert_bytes * share_of_experts_read,
            attention_flops=attention_flops,
            kv_bytes=kv_bytes,
            kernels=_KERNELS_PER_LAYER * self.layers,
            ranks=self._ranks,
            all_reduces=2 * self.layers,
            all_reduce_bytes=2 * tokens * run.shape.hidden_size,
        )
        seconds = mock_method("device", mocks.Roofline, "seconds")(work, run.device)
        npu.timeline.end_pass(to_ns(seconds))
        npu.timeline.enter("sample")

    def end_dummy(self) -> None:
        """End an idle data-parallel rank's pass of one token. The host is at most one pass ahead of the device."""
        earlier_ns = npu.timeline.busy_until_ns
        with npu.timeline.during("engine"):
            self.end(1)
        npu.timeline.settle(earlier_ns)

    def _attention(self, queries: Sequence[int], lengths: Sequence[int]) -> tuple[float, float]:
        """Return the FLOPs of attention in all layers, and the bytes of KV that it reads."""
        shape = run_spec().shape
        pairs = 0.0  # of a query and a key
        kv_bytes = 0.0
        for layer, count in self._kinds:
            spec = layer.spec
            if spec.kind != "tokens":
                kv_bytes += count * len(lengths) * sum(cache.bytes_per_slot for cache in layer.caches)
                continue
            # An indexer reads every key. Sparse attention then reads only those that the indexer has picked.
            limit = spec.window or spec.chunk or ("index" not in spec.name and self._top_k)
            seen = [length / spec.tokens_per_state for length in lengths]
            if limit:
                seen = [min(each, limit) for each in seen]
            pairs += count * sum(new * max(each - new / 2, each / 2) for new, each in zip(queries, seen, strict=True))
            kv_bytes += count * sum(seen) * sum(cache.bytes_per_slot for cache in layer.caches)
        return 4 * pairs * shape.query_heads / self._ranks * shape.head_size, kv_bytes


def _count(weight: torch.Tensor) -> int:
    """Count a weight's parameters. Those of four bits are packed into 32-bit integers."""
    is_packed = weight.dtype == torch.int32 and weight.dim() > 1
    return int(weight.numel()) * (8 if is_packed else 1)
