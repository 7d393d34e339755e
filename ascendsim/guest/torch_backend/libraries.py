"""This module puts the virtual NPU where the target looks for torch_npu, Triton, CANN and its own native extension."""

import errno
import importlib
import inspect
import os
import sys
from dataclasses import dataclass, field
from typing import Any

import torch
import torch._dynamo
import torch.utils._triton
from torch._higher_order_ops import effects

from ascendsim.guest.instrument.placeholders import StandIn, inert, stand_in
from ascendsim.guest.instrument.unsupported import Bundle, WithheldError
from ascendsim.guest.torch_backend import aten, fake_kernels, memory_pools, streams, torch_api
from ascendsim.guest.triton.kernels import MODULES

_TORCH_NPU_VERSION = "2.10.0"
# They come with CANN or torch_npu, and targets import them whether or not they go on to use them.
_ONLY_IMPORTED = ("acl", "fla_npu", "llm_datadist", "npugraph_ex", "torchair")
_REAL_OPS = (str, torch._ops.OperatorBase, torch._ops.OpOverloadPacket, torch.library.CustomOpDef)


def _namespace(name: str, kernels: dict[str, Any]) -> StandIn:
    namespace = StandIn(name)
    vars(namespace).update(kernels)
    return namespace


def _ignore_compiler_hints(namespace: str) -> None:
    """Ignore what vllm-ascend declares to Dynamo about its native ops. They are not in the dispatcher here."""
    register = torch.library.Library.impl

    def impl(library: Any, *args: Any, **kwargs: Any) -> None:
        if library.ns != namespace:
            register(library, *args, **kwargs)

    torch.library.Library.impl = impl
    declare = effects._register_effectful_op
    effects._register_effectful_op = lambda op, effect: declare(op, effect) if isinstance(op, _REAL_OPS) else None


def _check_fake_kernels() -> None:
    """Hold each Python op that the target registers for the device against its fake kernel."""
    register = torch.library.Library.impl

    def impl(library: Any, name: Any, kernel: Any, *args: Any, **kwargs: Any) -> None:
        if library.ns == "vllm" and inspect.isfunction(kernel) and "PrivateUse1" in (*args, *kwargs.values()):
            kernel = fake_kernels.checked(f"vllm::{name}", kernel)
        register(library, name, kernel, *args, **kwargs)

    torch.library.Library.impl = impl


def _do_without_native_libraries() -> None:
    """Refuse native libraries.

    That of torchvision is built for CUDA, and its Python half needs only two ops to exist.
    """

    def refuse(path: str) -> None:
        raise WithheldError(errno.ENOEXEC, f"the native library {os.path.basename(path)}")

    torch.ops.load_library = refuse
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")


@dataclass(frozen=True)
class Kernels:
    """This class holds a device's kernels, by library and by name."""

    torch_npu: dict[str, Any]
    atb: dict[str, Any]
    c_ascend: dict[str, Any]
    aten: dict[str, Any] = field(default_factory=dict)


def install(generation: str, own: Kernels) -> None:
    # It caches its answer, and must give it before the stand-in exists, or torch would go on to use that.
    torch.utils._triton.has_triton_package()
    _do_without_native_libraries()

    npu = torch_api.install(generation)
    aten.install(own.aten)
    kernels = own.torch_npu
    stand_in(
        {
            "torch_npu": {
                **kernels,
                "__version__": _TORCH_NPU_VERSION,
                "version": Bundle(__version__=_TORCH_NPU_VERSION),
                "npu": npu,
                "atb": _namespace("torch_npu.atb", own.atb),
            },
            "torch_npu._C": {
                "_weak_ref_tensor": lambda tensor: tensor,
                "_NPUTaskGroupHandle": streams.TaskGroup,
                "_npu_getOption": inert,
                "_npu_setOption": inert,
            },
            "torch_npu._C._distributed_c10d": {"ProcessGroupHCCL": Bundle(Options=Bundle)},
            "torch_npu.op_plugin.atb._atb_ops": {"_register_atb_extensions": inert},
            "torch_npu.profiler.dynamic_profile": {"step": inert},
            **MODULES,
            "vllm_ascend.vllm_ascend_C": memory_pools.EXTENSION,
            "acl.rt": {"memcpy": memory_pools.memcpy},
            **{name: {} for name in _ONLY_IMPORTED},
        }
    )
    sys.modules["torch_npu.npu"] = npu
    importlib.import_module("torchair.fx_summary")  # as torchair does. vllm-ascend reloads it by name
    torch.ops.npu = _namespace("torch.ops.npu", kernels)
    torch.ops._C_ascend = _namespace("torch.ops._C_ascend", own.c_ascend)
    _ignore_compiler_hints("_C_ascend")
    _check_fake_kernels()
