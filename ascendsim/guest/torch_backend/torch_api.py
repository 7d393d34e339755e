"""This module provides `torch.npu`, and patches what torch's Python backend lacks.

These APIs are private, which is why torch is pinned.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils._device
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from ascendsim.guest.instrument.attribution import emulated, pass_on
from ascendsim.guest.instrument.placeholders import StandIn, inert
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.unsupported import Bundle
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.allocator import lazy_zeros
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.races import pinned
from ascendsim.guest.torch_backend import memory_pools, streams
from ascendsim.interfaces import DeviceProfile
from ascendsim.protocol import known_messages
from ascendsim.protocol.messages import DEVICES_PER_HOST

_SOC_VERSIONS = {"A2": 220, "A3": 250, "A5": 260, "_310P": 202}
_LARGE_HOST_BYTES = 1 << 20
_NOTHING_TO_DO = contextlib.nullcontext()
_FACTORIES = (
    "empty",
    "empty_strided",
    "zeros",
    "ones",
    "full",
    "tensor",
    "arange",
    "empty_like",
    "zeros_like",
    "ones_like",
    "full_like",
)


def _profile() -> DeviceProfile:
    return run_spec().device


def visible_devices() -> list[int]:
    listed = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    if listed is None:
        return list(range(run_spec().host_devices))
    return [int(word) for word in listed.split(",") if word.strip().isdecimal()]


def physical_device() -> int:
    return visible_devices()[npu.index]


def _device_count() -> int:
    # Before any instance exists, the answer must not depend on which one's environment the server has.
    return len(visible_devices()) if this_process().thread_name() else DEVICES_PER_HOST


def _set_device(device: Any) -> None:
    index = device if isinstance(device, int) else torch.device(device).index or 0
    if index >= _device_count():
        raise emulated(RuntimeError(f"invalid device {index}: ASCEND_RT_VISIBLE_DEVICES shows {_device_count()}"))
    if this_process().on_main_thread() and not npu.allocator.allocated_bytes:
        npu.index = index


def _properties(device: Any = None) -> Bundle:
    cores = _profile().cube_cores
    return Bundle(
        name=_name(),
        total_memory=_profile().usable_bytes,
        uuid=f"{this_process().spec.host}-{npu.index}",
        cube_core_num=cores,
        vector_core_num=2 * cores,
        multi_processor_count=2 * cores,
    )


def _name(device: Any = None) -> str:
    return "Ascend910_9391" if _profile().generation == "A3" else f"Ascend{_profile().name.upper()}"


def _memory_functions() -> dict[str, Callable[..., Any]]:
    """Return new function objects on each call, because Dynamo asserts that no function has two names."""
    return {
        "memory_allocated": lambda device=None: npu.allocator.allocated_bytes,
        "memory_reserved": lambda device=None: npu.reserved_bytes,
        "max_memory_allocated": lambda device=None: npu.allocator.peak_bytes,
        "max_memory_reserved": lambda device=None: max(npu.allocator.peak_bytes, npu.reserved_bytes),
        "reset_peak_memory_stats": lambda device=None: npu.allocator.reset_peak(),
        "memory_stats": lambda device=None: {
            "allocated_bytes.all.peak": npu.allocator.peak_bytes,
            "allocated_bytes.all.current": npu.allocator.allocated_bytes,
        },
        "empty_cache": lambda: npu.allocator.empty_cache(),
        "synchronize": lambda device=None: npu.wait_for_streams(npu.streams),
        "current_stream": lambda device=None: streams.current_stream(),
        "set_stream": lambda stream: streams.set_stream(stream),
        "device_count": lambda: _device_count(),
    }


def _free_and_total(device: Any = None) -> tuple[int, int]:
    others = npu.held_by_others(physical_device()) if run_spec().shares_devices else 0
    return max(0, _profile().usable_bytes - npu.used_bytes - others), _profile().usable_bytes


def memory_held(device: int) -> int:
    return npu.used_bytes if visible_devices()[npu.index :][:1] == [device] else 0


def _module(generation: str) -> StandIn:
    module = StandIn("torch_npu.npu")
    from_streams = (
        "Event ExternalEvent Stream NPUGraph graph is_current_stream_capturing graph_task_group_begin "
        "graph_task_group_end graph_task_update_begin graph_task_update_end stream default_stream"
    )
    tuning = (
        "manual_seed manual_seed_all set_compile_mode set_option set_op_timeout_ms reset_max_memory_allocated "
        "set_deterministic_level super_kernel_scope_begin super_kernel_scope_end"
    )
    vars(module).update(
        {name: getattr(streams, name) for name in from_streams.split()},
        **{name: functools.partial(inert) for name in tuning.split()},
        **_memory_functions(),
        __path__=[],
        is_available=lambda: True,
        is_initialized=lambda: True,
        is_bf16_supported=lambda: True,
        _is_in_bad_fork=lambda: False,
        _lazy_init=inert,
        _initialized=True,
        current_device=lambda: npu.index,
        set_device=_set_device,
        device=lambda device: contextlib.nullcontext(),
        mem_get_info=_free_and_total,
        get_soc_version=lambda: _profile().soc_version if this_process().thread_name() else _SOC_VERSIONS[generation],
        get_device_name=_name,
        get_device_properties=_properties,
        graph_pool_handle=lambda: (0, 1),
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        config=Bundle(allow_internal_format=True),
        memory=memory_pools.MEMORY,
    )
    return module


def _without_pinning(factory: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Wrap a tensor factory, to remember `pin_memory` and leave it out. A Python backend has no pinned allocator."""

    @functools.wraps(factory)
    def make(*args: Any, pin_memory: bool = False, **kwargs: Any) -> torch.Tensor:
        if args and not isinstance(args[0], torch.Tensor) and hasattr(args[0], "__torch_function__"):
            return torch.overrides.handle_torch_function(
                make, args[:1], *args, **kwargs
            )  # It may ask which op this is.
        tensor = pass_on(factory, *args, **kwargs)
        return pinned.pin(tensor) if pin_memory else tensor

    return make


def _untouched(zeros: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Wrap `torch.zeros`, so that a large host tensor costs no memory until it is touched.

    Workers use little of theirs.
    """

    @functools.wraps(zeros)
    def make(*args: Any, **kwargs: Any) -> torch.Tensor:
        if str(kwargs.get("device")) != "cpu" or not kwargs.keys() <= {"device", "dtype"}:
            return pass_on(zeros, *args, **kwargs)
        like = pass_on(zeros, *args, **kwargs | {"device": "meta"})
        if like.nbytes < _LARGE_HOST_BYTES:
            return zeros(*args, **kwargs)
        return torch.from_numpy(lazy_zeros(like.nbytes)).view(like.dtype).view(like.shape)

    return make


def _overcommitted(empty: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Wrap `torch.empty`, so that a host tensor may be larger than this machine. A real host has far more memory."""

    @functools.wraps(empty)
    def make(*args: Any, **kwargs: Any) -> torch.Tensor:
        try:
            return pass_on(empty, *args, **kwargs)
        except RuntimeError as error:
            if not known_messages.NO_HOST_MEMORY.found_in(error):
                raise
        like = empty(*args, **kwargs | {"device": "meta"})
        return torch.from_numpy(lazy_zeros(like.nbytes)).view(like.dtype).view(like.shape)

    return make


def _patch_generator() -> None:
    real = torch.Generator

    class AnyGenerator(type):
        """With this metaclass, torch's own generators count as instances of ours."""

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

    class DeviceGenerator(real):  # type: ignore[misc, valid-type]
        """A generator for the device is one for the CPU, with an offset. No value depends on that offset."""

        _offset = 0

        def get_offset(self) -> int:
            return self._offset

        def set_offset(self, offset: int) -> Any:
            self._offset = offset
            return self

    class Generator(metaclass=AnyGenerator):
        def __new__(cls, device: Any = "cpu") -> Any:
            return real("cpu") if torch.device(device).type == "cpu" else DeviceGenerator("cpu")

    torch.Generator = Generator


def _patch_storages() -> None:
    """Replace the methods that need an allocator, which a Python backend lacks.

    A device storage keeps its size, because the target resizes one only to free it early.
    """
    kind = torch.UntypedStorage
    resize, clone, get = kind.resize_, kind.clone, kind.__getitem__
    kind.resize_ = lambda storage, size: storage if hasattr(storage, "_backing") else resize(storage, size)
    kind.clone = lambda storage: memory.cloned(storage._backing) if hasattr(storage, "_backing") else clone(storage)
    kind.__getitem__ = lambda storage, key: (memory.start_of if hasattr(storage, "_backing") else get)(storage, key)


def _thread_local_state_set_aside() -> contextlib.AbstractContextManager[None]:
    """Put this thread's torch state away while other threads run. Greenlets share torch's thread-local state."""
    plain = (
        torch.is_grad_enabled() and not torch.is_inference_mode_enabled() and not torch._C._len_torch_function_stack()
    )
    return _NOTHING_TO_DO if plain else _state_set_aside()


@contextlib.contextmanager
def _state_set_aside() -> Iterator[None]:
    modes = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())]
    try:
        if torch.is_inference_mode_enabled() or not torch.is_grad_enabled():
            with torch.inference_mode(False), torch.enable_grad():
                yield
        else:
            yield
    finally:
        for mode in reversed(modes):
            torch._C._push_on_torch_function_stack(mode)


def _patch_default_device() -> None:
    """Answer for the NPU at once. To learn the device's index, torch would make a tensor on it each time."""
    ask_torch = torch.get_default_device

    def get_default_device() -> torch.device:
        modes = torch.overrides._get_current_function_mode_stack()
        devices = [mode.device for mode in modes if isinstance(mode, torch.utils._device.DeviceContext)]
        return memory.device() if devices and str(devices[-1]) == "npu" else ask_torch()

    torch.get_default_device = get_default_device


def install(generation: str) -> StandIn:
    module = _module(generation)
    _setup_privateuseone_for_python_backend("npu", backend_module=module)
    this_process().on_thread_switch(_thread_local_state_set_aside)

    torch.utils._device._device_constructors()  # it must cache the original factories, for `with torch.device(...)`
    torch.zeros, torch.empty = _untouched(torch.zeros), _overcommitted(torch.empty)
    for name in _FACTORIES:
        setattr(torch, name, _without_pinning(getattr(torch, name)))
    torch.Tensor.new_empty = _without_pinning(torch.Tensor.new_empty)
    torch.Tensor.pin_memory = lambda tensor, device=None: tensor if tensor.is_pinned() else pinned.pin(tensor.clone())
    torch.Tensor.is_pinned = lambda tensor, device=None: pinned.of(tensor) is not None
    torch.Tensor.record_stream = streams.record_stream
    pinned.install()
    _patch_generator()
    _patch_storages()
    _patch_default_device()

    vars(torch.accelerator).update(
        _memory_functions(),
        get_memory_info=lambda device=None: _free_and_total(),
        set_device_index=lambda device: _set_device(device),
        current_device_index=lambda: npu.index,
        empty_host_cache=lambda: None,  # the real one segfaults on a Python backend
    )
    torch.Stream, torch.Event = streams.Stream, streams.Event
    torch.version.cann = "9.0.0"
    return module
