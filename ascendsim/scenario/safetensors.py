"""This module reads the headers of a folder's safetensors files. It reads none of their data."""

import contextlib
import json
from pathlib import Path

from ascendsim.protocol.messages import CHECKPOINT_HEADERS

_MOST_HEADER_BYTES = 100_000_000  # The format has this limit.


def headers_in(folder: Path) -> dict[str, str]:
    """Return a file with each tensor's shape and type. A checkpoint that is not whole gives none."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        tensors: dict[str, tuple[list[int], str]] = {}
        for file in _files_in(folder):
            with file.open("rb") as stream:
                header = json.loads(stream.read(min(int.from_bytes(stream.read(8), "little"), _MOST_HEADER_BYTES)))
            header.pop("__metadata__", None)
            tensors |= {name: (each["shape"], each["dtype"]) for name, each in header.items()}
        return {CHECKPOINT_HEADERS: json.dumps(tensors)}
    return {}


def _files_in(folder: Path) -> list[Path]:
    for index in sorted(folder.glob("*.safetensors.index.json")):
        return [folder / name for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]
    return [folder / "model.safetensors"]
