"""This module judges which parts of a checkpoint's tensors have gone into which parts of the parameters."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ascendsim.events import WeightFlaw
from ascendsim.guest.npu.memory import Layout

Box = tuple[tuple[int, int], ...]  # It has a start and an end for each dimension.
Flaw = tuple[WeightFlaw, str]  # This comes with the name of a tensor.
Taken = Mapping[str, set[Box]]  # One rank takes these slices of the checkpoint's tensors.
_FUSED_ORDERS = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"), ("q_a_proj", "kv_a_proj_with_mqa"))


class Copy(NamedTuple):
    """The loader has copied from this tensor of the checkpoint into this box of a parameter."""

    source: str
    into: Box


def box_of(view: Layout, whole: Layout) -> Box | None:
    """Return which part of a dense tensor a view is, if that part is a box."""
    if math.prod(view.shape) == math.prod(whole.shape):
        return tuple((0, size) for size in whole.shape)
    sizes = {stride: size for size, stride in zip(view.shape, view.strides, strict=True) if size > 1}
    box = []
    for size, stride in zip(whole.shape, whole.strides, strict=True):
        start = (view.offset - whole.offset) // stride % size
        box.append((start, start + (sizes.pop(stride, 1) if size > 1 else 1)))
    fits = all(end <= size for (_, end), size in zip(box, whole.shape, strict=True))
    return tuple(box) if fits and not sizes and view.dtype == whole.dtype else None


def _overlap(boxes: Sequence[Box]) -> bool:
    """Return whether two boxes share an element. Only those that meet in the first dimension are compared."""
    ordered = sorted(boxes)
    for index, box in enumerate(ordered):
        for other in itertools.takewhile(lambda each: each[0][0] < box[0][1], ordered[index + 1 :]):  # noqa: B023
            if all(max(one[0], two[0]) < min(one[1], two[1]) for one, two in zip(box, other, strict=True)):
                return True
    return False


def flaws_of_parameter(name: str, copies: Sequence[Copy]) -> Iterator[Flaw]:
    """Each place is filled once, and the parts of a fused parameter lie in their usual order."""
    if _overlap([copy.into for copy in set(copies)]):
        yield "filled-twice", name
        return
    places = {copy.source: copy.into for copy in copies}
    for earlier, later in (pair for order in _FUSED_ORDERS for pair in itertools.pairwise(order)):
        for source, box in places.items():
            if f".{earlier}." in source and places.get(source.replace(f".{earlier}.", f".{later}."), box) < box:
                yield "wrong-place", name


def flaws_of_ranks(shapes: Mapping[str, Sequence[int]], lanes: Sequence[Sequence[Taken]]) -> Iterator[Flaw]:
    """Together, the ranks take each tensor whole, and a later rank of a lane takes a later slice.

    A lane has the ranks with one PCP rank. A layer may order its slices by PCP before TP, or after it.
    A tensor that no rank takes is judged only if its layer is in use, because a checkpoint may hold a drafter too.
    """
    ranks = list(itertools.chain(*lanes))
    used = {_layer_of(name) for taken in ranks for name in taken}
    for name, shape in shapes.items():
        boxes = list({box for taken in ranks for box in taken.get(name, ())})
        if not any(name in taken for taken in ranks):
            if name.endswith(".weight") and _layer_of(name) in used - {None}:
                yield "not-taken", name
        elif boxes and math.prod(shape) > 1 and not _overlap(boxes):
            is_whole = sum(math.prod(end - start for start, end in box) for box in boxes) == math.prod(shape)
            if not is_whole or not all(_is_in_order(name, lane) for lane in lanes):
                yield "wrong-slice", name


def _is_in_order(name: str, ranks: Sequence[Taken]) -> bool:
    shares = list(dict.fromkeys(tuple(sorted(taken[name])) for taken in ranks if taken.get(name)))
    return shares == sorted(shares)


def _layer_of(name: str) -> str | None:
    found = re.match(r".*?\.layers\.\d+\.\w+\.", name)
    return found and found[0]
