"""The ledger writes the stamps of most caches itself. So this module asks whether the model has written them at all.

An op counts as a writer unless it is known only to read. So a cache is missed only if nothing but attention got it.
"""

from collections.abc import Iterator, Sequence

import torch

from ascendsim.guest.model.caches import TokenCache
from ascendsim.guest.model.layers import Layer
from ascendsim.guest.model.rows import Row


class Writers:
    """This class remembers which caches the ops of one step have read, and which they may have written."""

    def __init__(self) -> None:
        self._read: set[range] = set()
        self._written: set[range] = set()

    def note(self, caches: Sequence[torch.Tensor], may_write: bool) -> None:
        (self._written if may_write else self._read).update(map(_first_block, caches))

    def missed(self, layer: Layer, rows: Sequence[Row]) -> Iterator[tuple[Row, TokenCache]]:
        """Yield each cache of a layer that attention has read without its new tokens, with a row that has some."""
        for cache in (each for each in layer.caches if isinstance(each, TokenCache) and not layer.is_draft):
            own = _first_block(cache.tensor)
            if own in self._read and not any(each.start < own.stop and own.start < each.stop for each in self._written):
                yield from ((row, cache) for row in rows if len(cache.new_slots(row)[0]))


def _first_block(tensor: torch.Tensor) -> range:
    """Return the addresses of a cache's first block. A flat view has no blocks, so all of it counts."""
    sizes = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((size - 1) * stride for size, stride in list(sizes)[tensor.dim() > 1 :])
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())
