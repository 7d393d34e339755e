"""The device copies to and from pinned memory while the host runs on. This module watches the host's side of that.

The host reaches that memory through torch, or through a NumPy array that `Tensor.numpy` has given it.
"""

import ctypes
import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ascendsim.events import PINNED_KV, Memory, RaceKind, Touch
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.npu import call_sites, memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.operands import map_over
from ascendsim.guest.npu.races import regions
from ascendsim.guest.npu.races.detector import Access, Doubt, Shadow, shadow_of
from ascendsim.guest.npu.races.regions import Addresses, Region
from ascendsim.protocol.messages import Launched

_REMEMBERED = 16
_LARGEST_BYTES = 16 << 20  # Of a larger copy, only the start is compared.
_READING_METHODS = "tolist item copy astype tobytes flatten take nonzero repeat argmax argmin argsort searchsorted"


class _Copy(NamedTuple):
    """This copy from or to pinned memory may still be running."""

    access: Access
    extent: range
    arrives: Region | None  # A copy to the host changes these bytes.
    destination: Shadow | None  # A copy to the device goes there.
    landing: Callable[[Region], Region]  # It says where a part of the source lands.


class Pinned:
    """This class belongs to one allocation of pinned memory."""

    def __init__(self) -> None:
        self.shadow = Shadow()
        self.copies: deque[_Copy] = deque(maxlen=_REMEMBERED)

    def running(self) -> list[_Copy]:
        clock = this_process().thread_state().clock
        return [copy for copy in self.copies if not copy.access.launch.is_before(clock)]


def pin(tensor: torch.Tensor, pinned: Pinned | None = None) -> torch.Tensor:
    tensor.untyped_storage()._pinned = pinned or Pinned()
    return tensor


def of(tensor: torch.Tensor) -> Pinned | None:
    return getattr(tensor.untyped_storage(), "_pinned", None) if tensor.is_cpu else None


def _bytes_in(extent: range) -> NDArray[np.uint8]:
    return np.frombuffer(ctypes.string_at(extent.start, len(extent)), np.uint8)


def _changed(extent: range, before: NDArray[np.uint8]) -> Addresses:
    return extent.start + np.flatnonzero(_bytes_in(extent) != before)


def _extent(tensor: torch.Tensor) -> range:
    nbytes = memory.Layout(tensor.shape, tensor.stride(), tensor.dtype).nbytes
    return range(tensor.data_ptr(), tensor.data_ptr() + min(nbytes, _LARGEST_BYTES))


def copy_in_background(
    launched: Launched, destination: torch.Tensor, source: torch.Tensor, run: Callable[[], None]
) -> None:
    """Run a copy between the device and pinned memory, for which the host does not wait."""
    on_host = destination if destination.is_cpu else source
    pinned, extent, arrives, shadow = of(on_host), _extent(on_host), None, None
    assert pinned is not None
    access = Access(launched, regions.of_tensor(on_host), "write" if destination.is_cpu else "read")
    if not pinned.shadow.memory.name:
        pinned.shadow.memory = Memory(f"pinned memory with {on_host.untyped_storage().nbytes()} bytes")
    on_device = memory.backing(source if destination.is_cpu else destination)
    if on_device and shadow_of(on_device).is_kv:
        pinned.shadow.memory = PINNED_KV
    npu.races.touch(pinned.shadow, access)
    if destination.is_cpu:
        before = _bytes_in(extent)
        run()
        # A made-up value may be the same only here.
        arrives = access.region if memory.is_made_up(source) else regions.of_ranges(_changed(extent, before), 1)
    else:
        run()
        shadow = shadow_of(store) if (store := memory.backing(destination)) else None
    pinned.copies.append(_Copy(access, extent, arrives, shadow, _landing(destination, source)))


def _landing(destination: torch.Tensor, source: torch.Tensor) -> Callable[[Region], Region]:
    if not (destination.shape == source.shape and destination.is_contiguous() and source.is_contiguous()):
        whole = regions.of_tensor(destination)
        return lambda part: whole
    start, size, new_start, new_size = (
        source.data_ptr(), source.element_size(), destination.data_ptr(), destination.element_size()
    )  # fmt: skip
    count = source.numel()

    def landing(part: Region) -> Region:
        starts, ends = part.ranges
        first, end = np.clip((starts - start) // size, 0, count), np.clip(-((start - ends) // size), 0, count)
        return regions.of_ranges(new_start + first * new_size, (end - first) * new_size)

    return landing


def _report(kind: RaceKind, pinned: Pinned, copy: _Copy, what: str, changed: Addresses | None = None) -> None:
    own = Touch(f"the host's {what}", kind == "host-write", call_sites.where())
    if npu.races.is_new(kind, copy.access.touch, own):
        race = kind, copy.access.touch, own, pinned.shadow.memory
        if changed is not None and copy.destination:
            npu.races.doubt(
                copy.destination, copy.access.launch, Doubt(copy.landing(regions.of_ranges(changed, 1)), race)
            )
        else:
            npu.races.report(*race)


def host_reads(what: str, pinned: Pinned, region: Region) -> None:
    for copy in pinned.running():
        if copy.arrives and copy.arrives.meets(region):
            _report("host-read", pinned, copy, what)
    last = pinned.copies[-1]
    for doubt in npu.races.doubts_about(last.access.launch):
        if last.landing(doubt.region).meets(region):
            npu.races.report(*doubt.race)


def host_may_write(what: str, places: Sequence[Pinned], run: Callable[[], Any]) -> Any:
    """Run an op of the host. It races with a copy if it changes any byte of that copy."""
    running = [
        (pinned, copy, _bytes_in(copy.extent)) for pinned in places if pinned.copies for copy in pinned.running()
    ]
    result = pass_on(run)
    for pinned, copy, before in running:
        changed = _changed(copy.extent, before)
        if (changed := changed[copy.access.region.holds(changed, changed + 1)] if len(changed) else changed).size:
            _report("host-write", pinned, copy, what, changed)
    return result


class PinnedArray(np.ndarray):
    """This array lies in pinned memory. Its views are such arrays too, and all other results are plain ones."""

    pinned: Pinned | None = None

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, PinnedArray) and self.base is not None:
            self.pinned = source.pinned

    def __getitem__(self, key: Any) -> Any:
        plain, key = _plain(self), map_over(_plain, key, PinnedArray)
        result = pass_on(plain.__getitem__, key)
        if isinstance(result, np.ndarray) and np.may_share_memory(result, plain):
            return _watched(result, self.pinned)
        if self.pinned and self.pinned.copies:
            host_reads("indexing", self.pinned, regions.of_array(plain, key))
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        _call("assignment", np.ndarray.__setitem__, (self, key, value), {}, [self])

    def fill(self, value: Any) -> None:
        _call("fill", np.ndarray.fill, (self, value), {}, [self])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        written = kwargs.get("out", inputs[:1] if method == "at" else ())
        return _call(ufunc.__name__, getattr(ufunc, method), inputs, kwargs, written)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        written = args[:1] if function in (np.copyto, np.put, np.putmask, np.place) else [kwargs.get("out")]
        if function.__name__.endswith(("_like", "shape", "ndim", "size", "_memory")):
            written = args
        return _call(function.__name__, function._implementation, args, kwargs, written)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain(self).__reduce_ex__(protocol)


def _plain(array: PinnedArray) -> NDArray[Any]:
    return array.view(np.ndarray)


def _watched(array: NDArray[Any], pinned: Pinned | None) -> PinnedArray:
    watched = array.view(PinnedArray)
    watched.pinned = pinned
    return watched


def _call(what: str, function: Callable[..., Any], args: Any, kwargs: Any, written: Sequence[Any] = ()) -> Any:
    given: list[PinnedArray] = []

    def unwrap(array: PinnedArray) -> NDArray[Any]:
        given.append(array)
        return _plain(array)

    run = functools.partial(
        function, *map_over(unwrap, args, PinnedArray), **map_over(unwrap, dict(kwargs), PinnedArray)
    )
    result = host_may_write(what, [each.pinned for each in written if getattr(each, "pinned", None)], run)
    for array in given:
        if isinstance(result, np.ndarray) and np.may_share_memory(result, _plain(array)):
            result = _watched(result, array.pinned)
        elif array.pinned and array.pinned.copies and not any(array is each for each in written):
            host_reads(what, array.pinned, regions.of_array(_plain(array)))
    return result


def _reading(name: str) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return _call(name, getattr(np.ndarray, name), args, kwargs)

    return method


def install() -> None:
    """Patch the calls that cross between torch, NumPy and Python. Any thread may make those."""
    for name in _READING_METHODS.split():
        setattr(PinnedArray, name, _reading(name))
    to_numpy, from_numpy = torch.Tensor.numpy, torch.from_numpy

    def numpy(tensor: torch.Tensor, **options: Any) -> Any:
        array = pass_on(to_numpy, tensor, **options)
        return _watched(array, pinned) if (pinned := of(tensor)) else array

    def tensor_over(array: Any) -> torch.Tensor:
        tensor = pass_on(from_numpy, array)
        return pin(tensor, array.pinned) if isinstance(array, PinnedArray) and array.pinned else tensor

    torch.Tensor.numpy, torch.from_numpy = numpy, tensor_over
    for name in ("tolist", "item"):
        setattr(torch.Tensor, name, _reading_tensor(getattr(torch.Tensor, name)))


def _reading_tensor(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def read(tensor: torch.Tensor) -> Any:
        if npu.races.is_on and (pinned := of(tensor)) and pinned.copies:
            host_reads(method.__name__, pinned, regions.of_tensor(tensor))
        return pass_on(method, tensor)

    return read
