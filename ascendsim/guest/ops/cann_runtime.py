"""Some models keep a large table in host memory that the device can read. They get it from CANN through ctypes.

Such a table becomes a phantom. Any other use of a native library that this machine lacks is a gap.
"""

import ctypes
import errno
import os
from collections.abc import Callable
from typing import Any

import torch

from ascendsim.guest.instrument.attribution import mark_caller_misled, pass_on
from ascendsim.guest.instrument.unsupported import Bundle, WithheldError
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu


def _malloc_host(pointer: Any, size: int, *flags: int) -> None:
    pointer._obj.value = npu.allocator.host_table(size).ctypes.data


def _get_device_pointer(host: ctypes.c_void_p, pointer: Any, flags: int) -> None:
    pointer._obj.value = host.value


def _succeeding(action: Callable[..., Any] = lambda *args: None) -> Callable[..., int]:
    """Make a CANN function from an action. It returns 0, which means success."""
    return lambda *args: action(*args) or 0


def install() -> None:
    """Patch ctypes to give our stand-in for libascendcl.so, and `torch.frombuffer` to give phantoms for its tables."""
    load = ctypes.CDLL.__init__
    from_buffer = torch.frombuffer
    runtime = Bundle(
        aclrtMallocHost=_succeeding(_malloc_host),
        aclrtHostGetDevicePointer=_succeeding(_get_device_pointer),
        **{name: _succeeding() for name in ("aclrtFreeHost", "aclrtHostRegisterV2", "aclrtHostUnregister")},
    )

    def __init__(library: Any, name: Any, *args: Any, **kwargs: Any) -> None:
        if name == "libascendcl.so":
            vars(library).update(vars(runtime), _name=name, _handle=0)
            library.__class__ = _Runtime
            return
        try:
            load(library, name, *args, **kwargs)
        except OSError:
            mark_caller_misled(lacking := f"the native library {os.path.basename(name)}")
            raise WithheldError(errno.ENOENT, lacking) from None

    def frombuffer(buffer: Any, *, dtype: torch.dtype, **options: Any) -> torch.Tensor:
        tensor = pass_on(from_buffer, buffer, dtype=dtype, **options)
        if npu.allocator.is_host_table(tensor.data_ptr()):
            table = memory.allocate(memory.Layout.contiguous((tensor.nbytes,), torch.uint8))
            npu.allocator.move_to_host(memory.backing(table))
            return table.view(dtype)
        return tensor

    ctypes.CDLL.__init__ = __init__  # type: ignore[method-assign, assignment]
    torch.frombuffer = frombuffer


class _Runtime(ctypes.CDLL):
    """This stands in for libascendcl.so. It has only the functions that `install` gives it."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name, name=name, obj=self)
