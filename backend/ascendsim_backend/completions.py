"""This module turns a leg into the HTTP request that upstream's example proxy would send."""

import base64
import random
import struct
import zlib
from typing import Any

from ascendsim.interfaces import Leg
from ascendsim.request_ids import header_id
from ascendsim_backend.messages import Completion

_SIDE_PIXELS, _TILE_PIXELS = 256, 32
_LETTERS = "abcdefghijklmnopqrstuvwxyz"


def completion(leg: Leg, top_logprobs: int | None, api_key: str | None = None, gap: str = " ") -> Completion:
    """`top_logprobs` is how many of the likeliest tokens to ask log-probabilities for. `gap` stands between words."""
    body: dict[str, Any] = {
        "max_tokens": leg.max_tokens,
        "temperature": 0.0,
        "ignore_eos": True,
        "stream": leg.last,
        "return_token_ids": True,
        **{name: value for name, value in leg.sampling.items() if name != "logprobs"},
        **({"priority": leg.priority} if leg.priority else {}),
    }
    if leg.images:  # only the chat API takes them, and it takes no token ids. A letter is one token
        text = "".join(gap + _LETTERS[token % len(_LETTERS)] for token in leg.prompt)
        images = [{"type": "image_url", "image_url": {"url": _image_url(seed)}} for seed in leg.images]
        body["messages"] = [{"role": "user", "content": [{"type": "text", "text": text}, *images]}]
    else:
        body["prompt"] = [*leg.prompt, *leg.generated]
    if top_logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": top_logprobs} if leg.images else {"logprobs": top_logprobs}
        body["return_tokens_as_token_ids"] = True
    if not leg.last:
        body["min_tokens"] = 1
    if leg.kv_transfer_params:
        body["kv_transfer_params"] = leg.kv_transfer_params
    headers = {"Authorization": f"Bearer {api_key}", "X-Request-Id": header_id(leg.request, leg.attempt)}
    return Completion(leg.request, "/v1/chat/completions" if leg.images else "/v1/completions", headers, body)


def _image_url(seed: str) -> str:
    """Return a data URL with a PNG of random tiles."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rng, tiles = random.Random(seed), range(_SIDE_PIXELS // _TILE_PIXELS)
    rows = b"".join((b"\0" + b"".join(rng.randbytes(3) * _TILE_PIXELS for _ in tiles)) * _TILE_PIXELS for _ in tiles)
    header = struct.pack(">IIBBBBB", _SIDE_PIXELS, _SIDE_PIXELS, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
