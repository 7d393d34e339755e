"""The oracle gives the right tokens for a prompt, and the right content for each place of a KV cache.

Whatever a layer keeps for a token is a function of the tokens up to it. So a hash of that prefix can stand for it.
Workers write such hashes into the KV cache, and check each one that a layer reads. The next token follows from the
prefix's hash, and is spoilt if a check has failed. The client computes the tokens from the prompt alone.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Hashes = NDArray[np.uint64]
_U64 = np.uint64
_GOLDEN = 0.6180339887498949  # its multiples spread evenly
_FIRST_LETTER = 0x4E00
_POOLED_STEP = 2.0**-20  # Its multiples are exact in float32.
ANSWER = "ascendsim_answer"  # With this key of `extra_args`, a request scripts the text of its answer.
NOT_COMPUTED = 0  # The light runner gives this token where it does not compute one.
DRAFT = 0  # A drafter without weights proposes this token.
SPOILT = _U64(1)  # This bit of a prefix's hash says that the token was computed from wrong KV.


@dataclass(frozen=True)
class ModelShape:
    """These are the sizes of a model that decide its stamps and its tokens."""

    layers: int
    kv_heads: int
    head_size: int
    vocab_size: int
    query_heads: int = 1
    hidden_size: int = 1
    draft_acceptance: float = 0.0  # This share of the right tokens is `DRAFT`.
    # The real processor makes at most so many tokens of one item. These are 0 if the target has that processor.
    image_tokens: int = 0
    video_tokens: int = 0


@dataclass(frozen=True)
class Sample:
    """The sample is the requests whose tokens are computed and checked.

    Hashing costs far more than the rest of a long run.
    """

    share: float = 1.0
    seed: int = 0
    shared_prompts: bool = True  # a checked request may reuse the KV of one that is not
    sparse: bool = False  # Only a request's first and last tokens, and one for each block of KV, are computed.

    def __contains__(self, request: int) -> bool:
        return (request + self.seed % 1000) * _GOLDEN % 1 < self.share


def _mix(x: Hashes) -> Hashes:
    x = (x ^ (x >> _U64(31))) * _U64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> _U64(29))) * _U64(0xBF58476D1CE4E5B9)
    return x ^ (x >> _U64(32))


def prefix_sums(tokens: ArrayLike, start: int = 0, before: int = 0) -> Hashes:
    """Return a running sum for each token. `start` is the first one's position, and `before` is the sum up to there."""
    ids = np.asarray(tokens).astype(_U64)
    placed = (ids << _U64(32)) + np.arange(start + 1, start + 1 + len(ids), dtype=_U64)
    return np.cumsum(_mix(placed), dtype=_U64) + _U64(before)


def prefix_hashes(sums: Hashes) -> Hashes:
    return _mix(sums) & ~SPOILT


def next_tokens(prefixes: Hashes, shape: ModelShape) -> list[int]:
    """Return the token that follows each prefix. A spoilt prefix never gives the right token."""
    mixed, size = _mix(prefixes & ~SPOILT), _U64(shape.vocab_size)
    right = np.where(mixed >> _U64(48) < shape.draft_acceptance * 2**16, _U64(DRAFT), mixed % size)
    wrong = right % max(size - _U64(1), _U64(1)) + _U64(1)  # This is never `NOT_COMPUTED` either.
    tokens: list[int] = np.where(prefixes & SPOILT, wrong, right).tolist()
    return tokens


def first_sum(adapter: str) -> int:
    """Return the sum before a request's first token. A LoRA adapter changes all KV, so it changes every hash."""
    return zlib.crc32(adapter.encode())


def expected_tokens(
    shape: ModelShape,
    prompt: Sequence[int],
    output: Sequence[int],
    adapter: str = "",
    chosen: Mapping[int, int] | None = None,
) -> list[int]:
    """Return the right token in each place of `output`, given the prompt and the output before it.

    `chosen` has the tokens that a script or a grammar has decided, by the hash of their prefix.
    """
    if not output:
        return []
    prefixes = prefix_hashes(prefix_sums([*prompt, *output[:-1]], 0, first_sum(adapter))[len(prompt) - 1 :])
    tokens = next_tokens(prefixes, shape)
    return list(map(chosen.get, prefixes.tolist(), tokens)) if chosen else tokens


def pooled(token: int) -> float:
    """Return the number that a pooling model gives in place of a token."""
    return (token + 1) * _POOLED_STEP


def token_in(pooled_output: Any) -> int:
    return round(float(pooled_output.flatten()[-1]) / _POOLED_STEP) - 1


def text_of(tokens: Iterable[int]) -> str:
    """Return the text that stands for tokens in a real frontend. It has one letter for each."""
    return "".join(chr(_FIRST_LETTER + token) for token in tokens)


def tokens_of(text: str) -> tuple[int, ...]:
    return tuple(abs(ord(letter) - _FIRST_LETTER) for letter in text)
