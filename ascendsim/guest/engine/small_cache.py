"""For `workload.fill_cache`, an idle engine gives up most of its KV blocks, so that a few requests fill the rest.

To fill a real deployment's cache would take millions of tokens. What the scheduler then does is its own.
"""

import math
from typing import Any

from ascendsim.events import SECOND, Noted
from ascendsim.guest.compat import adapters
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.upstream import probe

_PATIENCE_NS = SECOND


class SmallCache:
    """A small cache holds the blocks that it has taken out of an engine's pool."""

    def __init__(self, engine: Any) -> None:
        self._config, self._scheduler = engine.vllm_config, engine.scheduler
        self._taken: list[Any] = []
        self._starving_since_ns: int | None = None
        self._is_given_back = False

    @property
    def taken_blocks(self) -> int:
        return len(self._taken)

    def shrink(self, tokens: int, requests: float, in_flight: int) -> None:
        """Empty the prefix cache, and leave room for so many requests of so many tokens."""
        config, cache_config = self._config, self._scheduler.kv_cache_config
        if self._is_given_back or not cache_config.kv_cache_groups:  # An encoder has no KV cache.
            return
        most_running = config.scheduler_config.max_num_seqs
        is_roomy = adapters.concurrency(config, cache_config, config.model_config.max_model_len) >= most_running
        if is_roomy and not config.kv_transfer_config:
            # Only running requests hold blocks, and they all fit. So the real cache evicts, but it never preempts.
            requests = min(most_running, in_flight)
        drafts = probe(config.speculative_config, "num_speculative_tokens", 0)
        blocks_per_request = cache_config.num_blocks / adapters.concurrency(config, cache_config, tokens + drafts)
        pool = self._scheduler.kv_cache_manager.block_pool
        kept = math.ceil(requests * blocks_per_request)
        blocks = pool.get_new_blocks(pool.get_num_free_blocks())  # This evicts whatever they have cached.
        pool.free_blocks(blocks[:kept])
        if blocks[kept:] and not self._taken:
            _note(f"kept only {kept:,} of its {cache_config.num_blocks:,} blocks, so that the last requests filled it.")
        self._taken += blocks[kept:]

    def note_step(self, scheduled_tokens: int) -> None:
        """Give the blocks back if requests wait although the small cache is empty.

        A scheduler may keep a share of its whole cache free. That must not look like a hang.
        """
        if not self._taken:
            return
        is_starving = not scheduled_tokens and adapters.blocks_in_use(self._scheduler) == len(self._taken)
        if not (is_starving and self._scheduler.get_num_unfinished_requests()):
            self._starving_since_ns = None
        elif self._starving_since_ns is None:
            self._starving_since_ns = loop.now_ns
        elif loop.now_ns - self._starving_since_ns > _PATIENCE_NS:
            self._scheduler.kv_cache_manager.block_pool.free_blocks(self._taken)
            self._taken, self._is_given_back = [], True
            _note("got all its blocks back, because its scheduler admits no request to so small a cache.")


def _note(text: str) -> None:
    loop.emit(Noted, text=f"The KV cache of {this_process().spec.instance} {text}")
