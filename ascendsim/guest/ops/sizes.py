"""When a rule or a meta kernel rejects a call, this module finds out whether the target's tensors are the cause.

A rule may simply not know a form of its op, and that is a gap of ours. But if it takes the same call once all sizes
are equal, it knows the form, and only the tensors disagree with each other.
"""

from collections.abc import Callable
from typing import Any

import torch

from ascendsim.guest.instrument.attribution import refuse_call
from ascendsim.guest.npu.memory import META
from ascendsim.guest.npu.operands import map_over, tensors_in


def refuse_if_they_disagree(op: str, rule: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
    """Raise the target's `kernel-input` if the sizes disagree. Otherwise return. The rule has rejected this call."""
    tensors = [tensor for tensor in tensors_in((*args, *kwargs.values())) if tensor.is_meta and tensor.dim()]
    if len(tensors) < 2 or any(map(_may_be_packed, tensors)):
        return
    common = max(size for tensor in tensors for size in tensor.shape)

    def with_equal_sizes(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty([common] * tensor.dim(), dtype=tensor.dtype, device=META) if tensor.is_meta else tensor

    def with_one_size_changed(changed: torch.Tensor, axis: int, size: int) -> Callable[[torch.Tensor], torch.Tensor]:
        shape = [*changed.shape[:axis], size, *changed.shape[axis + 1 :]]
        return lambda tensor: changed.new_empty(shape) if tensor is changed else tensor

    def accepts(change: Callable[[torch.Tensor], torch.Tensor]) -> bool:
        try:
            rule(*map_over(change, args), **map_over(change, kwargs))
        except Exception:
            return False
        return True

    if not accepts(with_equal_sizes):
        return
    # One wrong size must explain it. Otherwise the op may have a layout that the rule does not know.
    for tensor in tensors:
        sizes_of_others = sorted({size for other in tensors if other is not tensor for size in other.shape})
        changes = (
            with_one_size_changed(tensor, axis, size) for axis in range(tensor.dim()) for size in sizes_of_others
        )
        if any(map(accepts, changes)):
            shapes = ", ".join(str(list(each.shape)) for each in tensors)
            refuse_call(f"{op} gets tensors whose sizes disagree: {shapes}")


def _may_be_packed(tensor: torch.Tensor) -> bool:
    """Return whether one element may hold several values. Then a size says little about the others."""
    is_packed_weight = tensor.dtype == torch.int32 and tensor.dim() > 1
    return is_packed_weight or tensor.element_size() == 1
