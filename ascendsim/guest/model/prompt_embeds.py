"""To the oracle, each row of a prompt's own embeddings is one token, whose id comes from the row's values."""

import zlib
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import probe
from ascendsim.guest.model import images, stamps
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.unwatched import unwatched


@unwatched
def _ids_of(embeds: torch.Tensor) -> NDArray[np.int64]:
    """Return an id for each row. Equal rows have equal KV, so they get equal ids."""
    rows = embeds.detach().contiguous().view(torch.uint8).numpy()
    return images.FIRST_ID + np.array([zlib.crc32(row) for row in rows], np.int64) % images.FIRST_ID


def expanded(tokens: Any, request: Any) -> list[int]:
    """Return a request's tokens, with ids for the rows of its embeddings and of its images."""
    if any(feature.modality == "prompt_embeds" for feature in request.mm_features or ()):
        unsupported("embeddings that are an item of a multimodal prompt")
    if (embeds := probe(request, "prompt_embeds")) is not None:
        ids, tokens = _ids_of(embeds), [] if tokens is None else list(tokens)
        if (is_token := probe(request, "prompt_is_token_ids")) is not None:
            ids = np.where(is_token, tokens[: len(ids)], ids)
        tokens = [*ids.tolist(), *tokens[len(ids) :]]
    return images.expanded(tokens, request.mm_features)


@unwatched
def stamp(request: Any, dtype: torch.dtype) -> None:
    """Give the runner rows that carry their ids. Its own copies and kernels then move them, as they move KV."""
    if (embeds := probe(request, "prompt_embeds")) is None:
        return
    granule = memory.granule_bytes()
    cells = stamps.encode(_ids_of(embeds).astype(np.uint32), embeds.shape[-1] * dtype.itemsize // granule)
    request.prompt_embeds = torch.from_numpy(cells.repeat(granule, axis=-1)).view(dtype)
    npu.allocator.kv_on_host = True
