"""The oracle is a hash transformer: a model whose every token depends on every KV entry that was really read.

Workers compute it from the KV cache, through the target's own slot mappings and block tables. The client computes
it from the prompt alone. If a key is missing, stale, misplaced or another request's, the two disagree.

A hidden state is one 64-bit hash per token and KV head. A key or a value is 32 bits of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Hashes = NDArray[np.uint64]
Entries = NDArray[np.uint32]
_U64 = np.uint64
_VALUE_WEIGHT = _U64(0xD6E8FEB86659FD93)
_HALVING = _U64(pow(2**32 + 1, -1, 2**64))  # turns a word with an entry in each half into that entry
_GOLDEN = 0.6180339887498949  # its multiples spread evenly
NOT_COMPUTED = 0  # The light runner gives this token where it does not compute one.


@dataclass(frozen=True)
class ModelShape:
    layers: int
    kv_heads: int
    head_size: int
    vocab_size: int
    query_heads: int = 1
    hidden_size: int = 1
    positional: bool = True  # a vision-language model's positions are not the tokens' indices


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


def embed(tokens: ArrayLike, positions: ArrayLike, heads: ArrayLike) -> Hashes:
    placed = (np.asarray(tokens).astype(_U64) << _U64(40)) + (np.asarray(positions).astype(_U64) << _U64(10))
    return _mix(placed[:, None] + np.asarray(heads).astype(_U64) + _U64(1))


def keys_and_values(hidden: Hashes) -> tuple[Entries, Entries]:
    return hidden.astype(np.uint32), (hidden >> _U64(32)).astype(np.uint32)


def attend(keys: Entries, values: Entries, queries: int) -> Hashes:
    """Return the hidden state of a sequence's last `queries` tokens. The odd weights make it depend on the order."""
    weights = np.arange(1, 2 * len(keys), 2, dtype=_U64)[:, None]
    entries = keys.astype(_U64) + values.astype(_U64) * _VALUE_WEIGHT
    return _mix(np.cumsum(entries * weights, axis=0, dtype=_U64)[-queries:])


def attend_doubled(keys: Hashes, values: Hashes) -> Hashes:
    """Compute `attend` for one query, from words that hold their entry in each half.

    The sum is linear, so that works.
    """
    weights = np.arange(1, 2 * len(keys), 2, dtype=_U64)
    return _mix((weights.dot(keys) + weights.dot(values) * _VALUE_WEIGHT) * _HALVING)


def next_tokens(summed_heads: Hashes, vocab_size: int) -> list[int]:
    tokens: list[int] = (_mix(summed_heads) % _U64(vocab_size)).tolist()
    return tokens


def expected_tokens(shape: ModelShape, prompt: Sequence[int], output: Sequence[int]) -> list[int]:
    """Return the right token in each place of `output`, given the prompt and the output before it."""
    if not output:
        return []
    tokens = [*prompt, *output[:-1]]
    positions = np.arange(len(tokens)) if shape.positional else [0]
    hidden = embed(tokens, positions, np.arange(shape.kv_heads))
    for _ in range(shape.layers):
        hidden = attend(*keys_and_values(hidden), len(tokens))
    return next_tokens(hidden[len(prompt) - 1 :].sum(axis=1, dtype=_U64), shape.vocab_size)
