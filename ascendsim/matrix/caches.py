"""A cell for a kind of cache has a tiny model of that kind, and prompts that fill its largest block."""

from dataclasses import dataclass, field
from typing import Any

from ascendsim.scenario.recipes import CacheKind


@dataclass(frozen=True)
class CacheSetting:
    """A cache setting has the model and the arguments that give a cell one kind of KV cache."""

    model: str
    args: dict[str, Any] = field(default_factory=dict)
    stored_tokens: int = 0  # A pool keeps no shorter prefix of such a cache.

    def for_medium(self, medium: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return what changes in each instance's arguments, and in the workload."""
        if medium != "pool" or not self.stored_tokens:
            return self.args, {}
        args = {"max-model-len": self.stored_tokens + 256, "enable-prefix-caching": True}
        # Windows and states are kept only where a prompt ends, so the prompts differ only in their last tokens.
        lengths = {"input_tokens": self.stored_tokens + 11, "shared_prefix_tokens": self.stored_tokens + 9}
        return self.args | args, lengths | {"requests": 2, "prefixes": 1}


CACHES: dict[CacheKind, CacheSetting] = {
    "latent": CacheSetting("deepseek-tiny"),
    "sparse": CacheSetting("sparse-tiny"),
    "compressed": CacheSetting(
        "compressed-tiny", {"tensor-parallel-size": 2, "block-size": 32, "num-gpu-blocks-override": 4096}, 8192
    ),
    "recurrent": CacheSetting("hybrid-tiny", {}, 1280),
    "window": CacheSetting("window-tiny", {}, 768),
}
