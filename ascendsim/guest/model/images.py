"""To the oracle, each row of an image's embedding is one more token, whose id comes from the image and the row."""

import random
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import probe
from ascendsim.interfaces import Leg
from ascendsim.protocol.messages import IMAGE_PIXELS

_ID_BITS = 23
FIRST_ID = 1 << _ID_BITS


def prompt_of(leg: Leg, config: Any) -> dict[str, Any]:
    """Return the leg's prompt in vLLM's form. Each image is made from its seed, and follows the text."""
    if not leg.images:
        return {"prompt_token_ids": [*leg.prompt, *leg.generated]}
    from PIL import Image

    hf_config = config.model_config.hf_config
    marks = [probe(hf_config, f"{name}_token_id") for name in ("vision_start", "image", "vision_end")]
    if None in marks:
        unsupported("this model's way of marking an image in a prompt")
    size = IMAGE_PIXELS, IMAGE_PIXELS
    pictures = []
    for seed in leg.images:
        pixels = random.Random(seed).randbytes(8 * 8 * 3)
        pictures.append(Image.frombytes("RGB", (8, 8), pixels).resize(size))
    image_tokens = marks * len(pictures)
    tokens = [*leg.prompt, *image_tokens, *leg.generated]
    return {"prompt_token_ids": tokens, "multi_modal_data": {"image": pictures}}


def row_ids(identifier: str, rows: int) -> NDArray[np.int64]:
    """Return an id for each row of an image. The ids are above every vocabulary."""
    numbers = zlib.crc32(identifier.encode()) + np.arange(rows)
    return FIRST_ID + numbers % FIRST_ID


def rows_of(feature: Any) -> NDArray[np.intp]:
    """Return the positions in the prompt at which the image's embedding goes."""
    place = feature.mm_position
    within = np.arange(place.length) if place.is_embed is None else np.flatnonzero(place.is_embed)
    return within + place.offset


def expanded(tokens: Sequence[int], features: Sequence[Any] | None) -> list[int]:
    """Return the tokens, with the ids of an image's rows in place of its placeholder tokens."""
    result = np.array(tokens)
    for feature in features or ():
        result[rows_of(feature)] = row_ids(feature.identifier, len(rows_of(feature)))
    return result.tolist()
