"""An idle data-parallel rank runs one dummy batch after another. In a cut run, the model runs only for the first."""

from collections.abc import Callable, Hashable
from typing import Any

import torch

from ascendsim.guest.npu.device import npu
from ascendsim.guest.runners import steps
from ascendsim.guest.shims.distributed import groups

_KEPT = 16  # A drafter runs several kinds of pass in each batch.
_passes: dict[Hashable, tuple[Any, list[Any]]] = {}


def forward_once(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Return a recent pass's output, if its inputs and its context were the same. Its collectives are listed again.

    A pass that has exchanged values with other ranks always runs, because they wait for it.
    """
    shapes = [value.shape for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
    key = forward, *shapes, steps.context_fields(), steps.tokens_across_dp()
    if key in _passes:
        npu.collectives += _passes[key][1]
        return _passes[key][0]
    listed, exchanges = len(npu.collectives), groups.exchanges()
    output = forward(*args, **kwargs)
    if exchanges == groups.exchanges():
        _passes[key] = output, npu.collectives[listed:]
        if len(_passes) > _KEPT:
            del _passes[next(iter(_passes))]
    return output
