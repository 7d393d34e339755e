"""This module reads vLLM's KV cache specs into one form, whichever release they come from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import has, probe

Kind = Literal["tokens", "ring", "state"]
# These caches are not a function of the prefix, or not all of them is on the device.
_NOT_MODELLED = ("CrossAttention", "HiSparse", "Sink", "RSWA", "HiddenState")


@dataclass(frozen=True)
class LayerSpec:
    """This describes one layer's KV cache, in a form that is the same for every release of vLLM."""

    name: str
    group: int
    kind: Kind
    module: Any
    own: Any  # This is the layer's cache, as the target holds it.
    tensors: list[torch.Tensor]
    block_size: int
    tokens_per_state: int
    window: int | None
    is_replayed: bool  # After a prefix hit, the window is computed again, and holds nothing from before that.
    chunk: int | None
    replicated: bool  # Every tensor-parallel rank holds the same.
    dcp_sharded: bool
    dcp_copies: int  # If this is over 1, a block holds the tokens of this number of ranks, and each rank has them all.
    tp_shards: int  # If this is over 1, the tensor-parallel ranks divide each block's tokens, as DCP ranks would.
    head_major: bool
    moves: bool  # A state moves to a new block whenever one is full.
    drafts: int  # A state has room for this number of drafts.
    is_committed: bool  # A state takes in the accepted drafts after the step, as RecoverSSM has it.
    checkpoint_alignment: int | None
    is_prefetched: bool  # The model's own pass brings this layer's KV, as with `enable_kvpp`.


class _Facts(NamedTuple):
    """This looks up a fact about a cache in its group's policy, and then in its spec. Older releases have no policy."""

    spec: Any
    policy: Any = None
    manager: type = object

    def get(self, name: str, default: Any = None) -> Any:
        if has(self.policy, name):
            return probe(self.policy, name)
        return vars(self.spec).get(name, default) if has(self.spec, name) else default


def layer_specs(config: Any, kv_cache_config: Any) -> list[LayerSpec]:
    """Return this worker's layers that have a cache of their own, in the model's order."""
    found = {name: (number, facts) for number, name, facts in _layers(kv_cache_config)}
    specs = []
    for name, module in config.compilation_config.static_forward_context.items():
        if name not in found or probe(module, "kv_sharing_target_layer_name"):
            continue
        group, facts = found[name]
        if "EncoderOnly" not in type(facts.spec).__name__:
            specs.append(_read(name, module, group, facts, config))
    return specs


def _layers(kv_cache_config: Any) -> Iterator[tuple[int, str, _Facts]]:
    """Yield the group's number, the name and the facts of each layer in the KV cache config."""
    for number, group in enumerate(kv_cache_config.kv_cache_groups):
        manager = probe(group, "manager_config")
        policy = (manager.params, manager.manager_cls) if manager else ()
        specs = probe(group if manager else group.kv_cache_spec, "kv_cache_specs")
        for name in group.layer_names:
            spec = specs[name] if specs else group.kv_cache_spec
            yield number, name, _Facts(spec, *policy)


def _read(name: str, module: Any, group: int, facts: _Facts, config: Any) -> LayerSpec:
    """Make one layer's `LayerSpec`. A kind of cache that we do not model is a gap."""
    spec = facts.spec
    bases = (*type(spec).__mro__, *facts.manager.__mro__)
    classes = " ".join(base.__name__ for base in bases)
    tp_shards = facts.get("indexer_cp_size", 1)  # The planner may count these shards as tokens of one state.
    ratio = max(facts.get("tokens_per_state", 1), facts.get("compress_ratio", 1)) if tp_shards == 1 else 1
    kind: Kind
    if "MambaSpec" in classes:
        kind = "state"
    elif "CircularBuffer" in classes:
        kind = "ring"
    else:
        kind = "tokens"
    unknown = kind != "state" and ("AttentionSpec" not in classes or not isinstance(ratio, int))
    if unknown or any(word in classes for word in _NOT_MODELLED):
        unsupported(f"a KV cache of the kind {type(spec).__name__}, as in {name}")
    if facts.get("mamba_cache_mode") == "all":
        unsupported("recurrent states with --mamba-cache-mode all")
    own = module.kv_cache
    if isinstance(own, list) and len(own) == 1:  # Older releases have one for each virtual engine.
        own = own[0]
    is_committed = kind == "state" and probe(config.cache_config, "use_kda_recoverssm", False)
    return LayerSpec(
        name=name,
        group=group,
        kind=kind,
        module=module,
        own=own,
        tensors=list(_tensors(own)),
        block_size=spec.block_size,
        tokens_per_state=ratio,
        window=facts.get("sliding_window"),
        is_replayed=facts.get("bounded_replay", False),
        chunk=facts.get("attention_chunk_size"),
        replicated="MLA" in classes or facts.get("tp_replicated", False),
        dcp_sharded=facts.get("dcp_sharded", kind == "tokens"),
        dcp_copies=facts.get("sfa_dcp_replicated_indexer_size", 1),
        tp_shards=tp_shards,
        head_major=bool(probe(probe(module, "impl"), "use_bnsd_kv_cache", False)),
        moves=facts.get("enable_prefix_caching", facts.get("mamba_cache_mode") == "align"),
        drafts=config.num_speculative_tokens if is_committed else facts.get("num_speculative_blocks", 0),
        is_committed=is_committed,
        checkpoint_alignment=facts.get("prefill_checkpoint_alignment"),
        is_prefetched=probe(probe(module, "impl"), "layerwise_kv_cache_hook") is not None,
    )


def _tensors(cache: Any) -> Iterator[torch.Tensor]:
    """Yield the tensors of a layer's cache, however the target has nested them."""
    if isinstance(cache, torch.Tensor):
        if cache.dim() == 5 and len(cache) == 2:  # The keys and the values are the two halves of one tensor.
            yield from cache
        else:
            yield cache
    elif isinstance(cache, list | tuple):
        for part in cache:
            yield from _tensors(part)


def reuse_rules(scheduler: Any) -> tuple[int, int, bool]:
    """Return the alignment of a prefix hit, the size of a hashed block, and whether every block is kept."""
    layers = [facts for _, _, facts in _layers(scheduler.kv_cache_config)]
    sizes = [facts.spec.block_size for facts in layers] or [scheduler.block_size]
    without_policy = [facts.spec for facts in layers if facts.policy is None]
    compressed = [spec.block_size * probe(spec, "compress_ratio", 1) for spec in without_policy]
    partial = ("shapes", "sliding_window", "attention_chunk_size")
    keeps_all = not any(facts.get(key) for facts in layers for key in partial)
    alignment = math.lcm(scheduler.block_size, *sizes, *compressed)
    return alignment, probe(scheduler, "hash_block_size", min(sizes)), keeps_all
