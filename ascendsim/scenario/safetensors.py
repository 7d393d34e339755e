"""This module reads the headers of a checkpoint's safetensors files. It reads none of their data."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path

from ascendsim.protocol.messages import CHECKPOINT_HEADERS, MOST_TENSORS

INDEX = "model.safetensors.index.json"
_MOST_HEADER_BYTES = 100_000_000  # The format has this limit.

ReadStart = Callable[[str, int], bytes]  # It returns so many of the first bytes of a file.


def headers_in(folder: Path) -> dict[str, str]:
    """Return a file with each tensor's shape and type. A checkpoint that is not whole gives none."""

    def read_start(name: str, count: int) -> bytes:
        with (folder / name).open("rb") as stream:
            return stream.read(count)

    with contextlib.suppress(OSError):
        return {CHECKPOINT_HEADERS: (folder / CHECKPOINT_HEADERS).read_text()}
    index = next(
        (each.read_bytes() for each in sorted(folder.glob("*.safetensors.index.json")) if each.is_file()), None
    )
    return headers_of(index, read_start)


def headers_of(index: bytes | None, read_start: ReadStart) -> dict[str, str]:
    """Do what `headers_in` does, for files that are anywhere. A checkpoint with too many tensors is not read."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        files = json.loads(index)["weight_map"].values() if index else ["model.safetensors"]
        tensors: dict[str, tuple[list[int], str]] = {}
        for file in sorted(set(files)) if len(files) <= MOST_TENSORS else ():
            size = min(int.from_bytes(read_start(file, 8), "little"), _MOST_HEADER_BYTES)
            header = json.loads(read_start(file, 8 + size)[8:])
            header.pop("__metadata__", None)
            tensors |= {name: (each["shape"], each["dtype"]) for name, each in header.items()}
        return {CHECKPOINT_HEADERS: json.dumps(tensors)} if tensors else {}
    return {}
