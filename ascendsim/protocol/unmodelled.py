"""This module says why a native name of the target's has no stand-in."""

import functools
import tomllib
from pathlib import Path


@functools.cache
def _reasons() -> dict[str, str]:
    groups = tomllib.loads((Path(__file__).parents[1] / "data/unmodelled.toml").read_text())["group"]
    return {name: group["reason"] for group in groups for name in group["names"]}


def reason_for(name: str) -> str | None:
    spellings = name, name.replace("torch_npu.npu.", "torch.npu.")
    return next((why for start, why in _reasons().items() if any(each.startswith(start) for each in spellings)), None)
