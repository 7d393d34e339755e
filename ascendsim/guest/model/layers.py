"""This module chooses a `Cache` class for each tensor of a layer's KV cache, by the layer's spec."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import torch

from ascendsim.guest.compat import adapters, cache_specs
from ascendsim.guest.compat.cache_specs import LayerSpec
from ascendsim.guest.instrument.unsupported import note, unsupported
from ascendsim.guest.instrument.upstream import has, probe
from ascendsim.guest.model.caches import UNSHARDED, Cache, ConvolutionCache, RingCache, Sharding, StateCache, TokenCache
from ascendsim.guest.npu import memory

_NZ_WIDTH = 16  # The NZ format cuts a token into pieces of this width. We take each piece for a head.
_SMALLEST_NZ_BLOCK = 64
_STATES = 2  # These are the convolution's and the recurrent one. What follows only carries a step to its commit.
_ATTENTION = re.compile(r".*?\.\d+\.[^.]+(\.\d+)?|.*")  # This matches model.layers.0.self_attn, or else a whole name.


@dataclass(eq=False)
class Layer:
    """A layer is one module of the model that has a KV cache. It has a `Cache` for each tensor that we can check."""

    spec: LayerSpec
    caches: list[Cache]
    is_draft: bool

    @functools.cached_property
    def pair(self) -> tuple[TokenCache, TokenCache] | None:
        """Return the keys and the values, if this is plain attention. Only then can we follow its kernels."""
        plain = [each for each in self.caches if type(each) is TokenCache and each.is_whole]
        has_two_plain_tensors = len(plain) == len(self.spec.tensors) == 2
        if self.is_draft or self.spec.replicated or not has_two_plain_tensors:
            return None
        return plain[0], plain[1]


def is_nz(tensor: torch.Tensor) -> bool:
    """Return whether a cache is in the NZ format, which is [block, piece, token, element]."""
    return tensor.dim() == 4 and tensor.shape[-1] == _NZ_WIDTH and tensor.shape[2] >= _SMALLEST_NZ_BLOCK


def layers_of(runner: Any, kv_cache_config: Any) -> list[Layer]:
    """Return the layers of the runner's model and of its drafter, with their caches."""
    config = runner.vllm_config
    own = set(map(id, runner.get_model().modules()))
    specs = cache_specs.layer_specs(config, kv_cache_config)
    drafts = [spec.name for spec in specs if config.speculative_config and id(spec.module) not in own]
    layers = []
    for spec in specs:
        is_draft = spec.name in drafts
        # A drafter numbers its layers after those of its pipeline stage, so their names differ between instances.
        label = f"draft {drafts.index(spec.name)}" if is_draft else spec.name
        maker = _Maker(spec, label, config, kv_cache_config.num_blocks, is_draft=is_draft)
        caches = [maker.cache(index, tensor) for index, tensor in enumerate(spec.tensors) if tensor.numel()]
        layers.append(Layer(spec, [cache for cache in caches if cache], is_draft))
    return layers


def by_attention(layers: list[Layer]) -> dict[str, list[Layer]]:
    """Group the layers by the name under which a connector hears of them. The one with that name comes first.

    A model calls the connector once for an attention layer, together with its indexer, its window and its compressor.
    """
    groups: dict[tuple[bool, str], list[Layer]] = {}
    for layer in layers:
        groups.setdefault((layer.is_draft, next(_ATTENTION.finditer(layer.spec.name))[0]), []).append(layer)
    ordered = (sorted(own, key=lambda layer: not has(layer.spec.module, "impl")) for own in groups.values())
    return {own[0].spec.name: own for own in ordered}


class _Maker:
    """This class makes a `Cache` for each tensor of one layer."""

    def __init__(self, spec: LayerSpec, label: str, config: Any, blocks: int, *, is_draft: bool) -> None:
        self._spec = spec
        self._label = label
        self._config = config
        self._blocks = blocks
        self._is_draft = is_draft

    def cache(self, index: int, tensor: torch.Tensor) -> Cache | None:
        """Return the cache for a tensor. If we cannot check its layout, note that in the report and return None."""
        spec = self._spec
        if not memory.is_phantom(tensor):
            unsupported("a KV cache of under 64 KiB, or in host memory")
        memory.mark_as_cache(tensor)
        named = {"layer": spec.name, "index": index, "label": f"{self._label}/{index}", "group": spec.group}
        if spec.is_committed and index >= _STATES:
            return None
        made = self._state(tensor, named) if spec.kind == "state" else self._tokens(tensor, named)
        if made is None:
            note(
                f"`wrong-kv` does not check KV tensors of type {tensor.dtype} with blocks of {tuple(tensor.shape[1:])}."
            )
        return made

    def _state(self, tensor: torch.Tensor, named: dict[str, Any]) -> Cache | None:
        """Make the cache of a recurrent state, or of a convolution's state. `named` has the common fields."""
        spec = self._spec
        if tensor.dim() < 3 or not memory.fits_granules(tensor):
            return None
        named |= {"tensor": tensor, "block_size": 1, "tokens_per_block": spec.block_size if spec.moves else None}
        named["is_committed"] = spec.is_committed
        if tensor.dim() == 3:
            return ConvolutionCache(**named, heads=range(1), window=tensor.shape[1] - spec.drafts)
        count = tensor.shape[1]
        # A layer that shards its heads over PCP too has its own number for its rank, and loads its weights by that.
        rank = probe(spec.module, "tp_rank", adapters.rank_group("tp").rank_in_group)
        first = 0 if spec.replicated else count * rank
        return StateCache(**named, heads=range(first, first + count))

    def _tokens(self, tensor: torch.Tensor, named: dict[str, Any]) -> Cache | None:
        """Make a cache that has slots for tokens. The tensor is first viewed as [block, slot, head, width]."""
        spec = self._spec
        if tensor.dim() not in (3, 4):
            return None
        if tensor.dim() == 3:
            tensor = tensor[:, :, None]
        elif spec.head_major or is_nz(tensor):
            tensor = tensor.transpose(1, 2)
        # Releases disagree on whether a compressed block's size counts tokens or slots. The tensor tells.
        slots = tensor.shape[1] * max(1, len(tensor) // self._blocks)
        if spec.tokens_per_state == 1:
            slots = spec.block_size * spec.dcp_copies // spec.tp_shards
        if slots % tensor.shape[1] or len(tensor) * tensor.shape[1] < self._blocks * slots:
            return None
        heads = self._heads(tensor.shape[2])
        sharing = 1
        if not memory.fits_granules(tensor):  # A head is too small for a cell, so several slots may share one row.
            sharing = max(1, memory.granule_bytes() // tensor[0, 0].nbytes)
            if tensor.shape[1] % sharing or not tensor[0].is_contiguous():
                return None
            tensor = tensor.view(len(tensor), tensor.shape[1] // sharing, 1, -1)
            heads = heads[:1]
            if not memory.fits_granules(tensor):
                return None
        named |= {"tensor": tensor, "heads": heads, "block_size": slots, "is_draft": self._is_draft}
        if spec.kind == "ring":
            return RingCache(**named, open_run=self._open_run()) if sharing == 1 else None
        return TokenCache(
            **named,
            tokens_per_slot=spec.tokens_per_state,
            slots_per_row=sharing,
            window=spec.window,
            is_replayed=spec.is_replayed,
            chunk=spec.chunk,
            sharding=self._sharding() if spec.dcp_copies == 1 else UNSHARDED,
            has_own_slots=max(spec.tokens_per_state, spec.dcp_copies, spec.tp_shards) > 1,
        )

    def _heads(self, count: int) -> range:
        """Return this rank's heads. With more ranks than KV heads, several ranks hold the same one."""
        ranks = adapters.rank_group("tp")
        if self._spec.replicated or (count == 1 and len(self._spec.tensors) == 1):
            return range(count)
        model = self._config.speculative_config.draft_model_config if self._is_draft else self._config.model_config
        kv_heads = 1 if model.use_mla else model.get_total_num_kv_heads()
        total = count * ranks.world_size if count > 1 else min(kv_heads, ranks.world_size)
        first = ranks.rank_in_group * total // ranks.world_size
        return range(first, first + count)

    def _sharding(self) -> Sharding:
        """Return how context parallelism divides this layer's tokens between the ranks."""
        parallel = self._config.parallel_config
        if self._spec.tp_shards > 1:
            group = adapters.rank_group("tp")
        elif probe(parallel, "decode_context_parallel_size", 1) > 1 and self._spec.dcp_sharded:
            group = adapters.rank_group("dcp")
        else:
            return UNSHARDED
        return Sharding(group.world_size, group.rank_in_group, probe(parallel, "cp_kv_cache_interleave_size", 1))

    def _open_run(self) -> int:
        """Return a number of tokens that surely stay in the ring, whatever the drafts overwrite.

        It is the largest power of two that fits beside the drafts, and that divides the block size.
        """
        speculative = self._config.speculative_config
        block_size = self._spec.block_size
        drafts = speculative.num_speculative_tokens if speculative else 0
        room = max(block_size - drafts, 1)
        largest_that_fits = 1 << (room.bit_length() - 1)
        largest_that_divides = block_size & -block_size
        return min(largest_that_fits, largest_that_divides)
