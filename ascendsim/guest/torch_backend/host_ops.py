"""This module counts the target's torch calls on host tensors. The device never sees those. NumPy's are not counted."""

import functools
import sys
import zlib
from collections.abc import Hashable
from typing import Any

import torch

from ascendsim.guest.instrument import attribution, locations
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.operands import tensors_in
from ascendsim.guest.npu.races import pinned, regions
from ascendsim.guest.npu.unwatched import Watching
from ascendsim.guest.torch_backend import torch_api

_LARGE_BYTES = 256 << 10
_AUGMENTED = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__iand__", "__ior__")
_SCALARS = ("__bool__", "__int__", "__index__", "__float__", "equal")
_ONLY_DESCRIBE = frozenset(["__get__", "data_ptr", "untyped_storage", "stride", "element_size", "size", "dim", "numel"])
_in_target: dict[str, bool] = {}


def content(value: Any) -> Hashable:
    """Return a key for the value. A large tensor at the same address is assumed not to change within a step."""
    if not isinstance(value, torch.Tensor):
        return repr(value)
    if value.nbytes > _LARGE_BYTES or not value.is_cpu:
        return value.data_ptr(), value.shape
    return (
        value.shape,
        value.dtype,
        zlib.crc32(memory.raw_bytes(value.detach())),
    )


class Counting(Watching):
    """In this mode, torch shows us each call. We count those on host tensors, and watch pinned memory."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__name__
        if name in _ONLY_DESCRIBE:
            return pass_on(function, *args, **kwargs or {})
        if npu.races.is_on:
            result = _watching_pinned(name, function, args, kwargs or {})
        else:
            result = pass_on(function, *args, **kwargs or {})
        written = args[0] if name == "__setitem__" else result
        if type(written) is torch.Tensor and written.is_cpu and _from_target():
            operands = [*args, *(kwargs or {}).values()]
            tensors = [each for each in operands if isinstance(each, torch.Tensor)]
            if (
                all(each.is_cpu for each in tensors)
                and npu.timeline.count("host_ops", name)
                and run_spec().watch.all_sites
            ):
                in_place = "out" in (kwargs or ()) or _is_in_place(name)
                fresh = written._base is None and all(each is not written for each in tensors)
                if tensors and written.numel() and (in_place or fresh):
                    npu.timeline.call_sites.did(
                        "host_ops", name, (name, in_place and written.data_ptr(), *map(content, operands))
                    )
        return result


def _is_in_place(name: str) -> bool:
    return name in _AUGMENTED or name[-1] == "_" != name[-2:-1]


def _watching_pinned(name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if args and type(args[0]) is torch.Tensor and not args[0].is_cpu:
        return pass_on(function, *args, **kwargs)
    tensors = tensors_in((*args, *kwargs.values()))
    if not all(each.is_cpu for each in tensors) or not any(own.copies for own in filter(None, map(pinned.of, tensors))):
        return pass_on(function, *args, **kwargs)
    written = tensors_in([args[0] if _is_in_place(name) else kwargs.get("out")])
    places = list(filter(None, map(pinned.of, written)))
    result = pinned.host_may_write(name, places, functools.partial(function, *args, **kwargs))
    made = tensors_in([result])
    if written or name in _SCALARS or (made and made[0].is_cpu and not name.endswith("_like") and name[:4] != "new_"):
        unread = {each.untyped_storage().data_ptr() for each in (*written, *made)}  # A view reads nothing yet.
        for tensor in tensors:
            if (own := pinned.of(tensor)) and own.copies and tensor.untyped_storage().data_ptr() not in unread:
                pinned.host_reads(name, own, regions.of_tensor(tensor))
    return result


def _from_target() -> bool:
    frame: Any = sys._getframe(2)
    while frame.f_globals["__name__"].startswith(("torch.", torch_api.__name__, pinned.__name__, attribution.__name__)):
        frame = frame.f_back
    file = frame.f_code.co_filename
    if file not in _in_target:
        _in_target[file] = locations.target_location(file, 0) is not None
    return _in_target[file]
