"""Each row of an embedding carries the id of its token or its image, in the way that KV carries a hash.

So an embedding is followed like KV: through the encoder cache, a connector's files and the runner's own slicing.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ascendsim.guest.model import images, stamps
from ascendsim.guest.npu import memory


def stamp(embedding: torch.Tensor, ids: NDArray[Any]) -> None:
    """Write one id into each row of the embedding."""
    cells = memory.cells(embedding, writing=True)
    cells[...] = stamps.encode(ids.astype(np.uint32), cells.shape[-1])


def ids_in(embedding: torch.Tensor) -> NDArray[Any]:
    """Return the id that each row of the embedding carries."""
    return stamps.decode(memory.cells(embedding))


class EncoderCache(dict[str, torch.Tensor]):
    """This replaces the runner's encoder cache. It stamps ids on each embedding that the encoder has just made.

    An embedding that a connector loads keeps the ids that it came with.
    """

    def __init__(self) -> None:
        self.fresh: list[torch.Tensor] = []  # The encoder has made these, and they have no ids yet.

    def __setitem__(self, identifier: str, embedding: torch.Tensor) -> None:
        if any(each is embedding for each in self.fresh):
            self.fresh = [each for each in self.fresh if each is not embedding]
            stamp(embedding, images.row_ids(identifier, len(embedding)))
        super().__setitem__(identifier, embedding)

    def update(self, entries: Iterable[tuple[str, torch.Tensor]]) -> None:  # type: ignore[override]
        for identifier, embedding in dict(entries).items():
            self[identifier] = embedding

    def encode(self, identifier: str, rows: int, width: int, dtype: torch.dtype) -> None:
        """Make an embedding for the light runner, which has no encoder to run."""
        self.fresh = [memory.empty((rows, width), dtype)]
        self[identifier] = self.fresh[0]
