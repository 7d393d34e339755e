"""An op's arguments may hold tensors at any depth. This module finds and converts them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch


def map_over(function: Callable[[Any], Any], value: Any, kind: Any = torch.Tensor) -> Any:
    if isinstance(value, kind):
        return function(value)
    if type(value) is dict:
        return {key: map_over(function, item, kind) for key, item in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        items = [map_over(function, item, kind) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif type(value) in (list, tuple):
            found += tensors_in(value)
    return found


def signature(value: Any) -> Any:
    """Return a key that is equal for arguments that give results of equal shapes."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, np.ndarray):  # torch takes one for a list of numbers.
        return signature(value.tolist())
    if isinstance(value, dict):
        return dict, signature(tuple(value.items()))
    return tuple(map(signature, value)) if isinstance(value, list | tuple) else (type(value), value)
