"""A stamp is what a place of a cache should hold in place of real KV. It is the sum of a word and a salt.

The *word* is 32 bits of the hash of the request's tokens up to that place. The *salt* names the tensor and the head.
A stamp is stored in *cells*, which are the simulated bytes of a tensor.
"""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ascendsim.protocol import oracle

Cells = NDArray[np.uint8]
Words = NDArray[np.uint32]
STAMP_CELLS = 4
SPOILT = np.uint32(0x5BD1E995)  # KV that was computed from wrong KV has these bits flipped.


def words(prefixes: oracle.Hashes) -> Words:
    """Return the upper 32 bits of each prefix's hash."""
    return (prefixes >> np.uint64(32)).astype(np.uint32)


def salts(tensor: str, heads: Iterable[int]) -> Words:
    """Return a number for each head, which differs between heads and between tensors."""
    checksums = [zlib.crc32(f"{head}/{tensor}".encode()) for head in heads]
    return np.array(checksums, np.uint32) * np.uint32(0x9E3779B1)


def encode(stamps: NDArray[Any], count: int) -> Cells:
    """Repeat each stamp over `count` cells, so that damage to any part of a head shows."""
    repeats = -(-count // STAMP_CELLS)  # This rounds up.
    repeated = stamps[..., None].repeat(repeats, axis=-1)
    return repeated.view(np.uint8)[..., :count]


def decode(cells: Cells) -> Words:
    """Return the stamp of each row of cells. A row that does not repeat one stamp gives another value."""
    first = np.ascontiguousarray(cells[..., :STAMP_CELLS]).view(np.uint32)[..., 0]
    is_damaged = (cells[..., STAMP_CELLS:] != cells[..., :-STAMP_CELLS]).any(axis=-1)
    return first + is_damaged


def of_heads(words: Words, salts: Words, count: int) -> Cells:
    """Return the cells of each word in each head, as [word, head, cell]."""
    repeats = -(-count // STAMP_CELLS)
    stamps = words[:, None] + salts.repeat(repeats)
    return stamps.view(np.uint8).reshape(len(words), len(salts), repeats * STAMP_CELLS)[..., :count]


def are_equal(found: Cells, expected: Cells) -> bool:
    """Compare the same number of cells. For a few thousand cells, this is much quicker than NumPy's own way."""
    return found.tobytes() == expected.tobytes()


def are_of_heads(found: Cells, words: Words, salts: Words, ignored: NDArray[Any]) -> bool:
    """Return whether some slots hold the cells of `of_heads`, apart from the ignored ones, whose words are 0.

    `found` is [block, slot, head, cell], and this function changes it.
    """
    if found.shape[-1] % STAMP_CELLS:
        return False
    repeats = found.shape[-1] // STAMP_CELLS
    unsalted = found.view(np.uint32).reshape(len(found), -1)  # Long rows are much quicker than one for each slot.
    unsalted -= np.tile(salts.repeat(repeats), found.shape[1])
    differences = unsalted.reshape(len(words), -1)
    differences[ignored] = 0
    return differences.tobytes() == words.repeat(differences.shape[1]).tobytes()
