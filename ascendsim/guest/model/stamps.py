"""A stamp is what a place of a cache should hold: 32 bits of a prefix's hash, plus a salt that names the place."""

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
    return (prefixes >> np.uint64(32)).astype(np.uint32)


def salts(tensor: str, heads: Iterable[int]) -> Words:
    return np.array([zlib.crc32(f"{head}/{tensor}".encode()) for head in heads], np.uint32) * np.uint32(0x9E3779B1)


def encode(stamps: NDArray[Any], count: int) -> Cells:
    """Repeat each stamp over `count` cells, so that damage to any part of a head shows."""
    return stamps[..., None].repeat(-(-count // STAMP_CELLS), axis=-1).view(np.uint8)[..., :count]


def decode(cells: Cells) -> Words:
    """Return the stamp of each row of cells. A row that does not repeat one stamp gives another value."""
    first = np.ascontiguousarray(cells[..., :STAMP_CELLS]).view(np.uint32)[..., 0]
    return first + (cells[..., STAMP_CELLS:] != cells[..., :-STAMP_CELLS]).any(axis=-1)
