"""Puts the virtual NPU where the target looks for torch_npu, Triton, CANN and its own native extension."""

import sys
from typing import Any

import torch
import torch._dynamo
import torch.utils._triton
import transformers.utils.import_utils
from torch._higher_order_ops import effects

from ascendsim.guest.gaps import Bundle
from ascendsim.guest.npu import aten, attention, collectives, shapes, streams, torch_api, triton
from ascendsim.guest.npu.placeholders import Placeholder, StandIn, inert, stand_in

_TORCH_NPU_VERSION = "2.10.0"


def _namespace(name: str, kernels: dict[str, Any]) -> StandIn:
    namespace = StandIn(name)
    vars(namespace).update(kernels)
    return namespace


def _ignore_compiler_hints(namespace: str) -> None:
    """vllm-ascend declares its native ops' shapes and side effects to Dynamo. Here they are not in the dispatcher."""
    register = torch.library.Library.impl

    def impl(library: Any, *args: Any, **kwargs: Any) -> None:
        if library.ns != namespace:
            register(library, *args, **kwargs)

    torch.library.Library.impl = impl
    declare = effects._register_effectful_op
    effects._register_effectful_op = lambda op, effect: None if isinstance(op, Placeholder) else declare(op, effect)


def install(generation: str) -> None:
    # Both cache their answer. They must give it before the stand-ins exist, or they would go on to use them.
    torch.utils._triton.has_triton_package()
    transformers.utils.import_utils.is_torchvision_available()

    npu = torch_api.install(generation)
    aten.install()
    collectives.install()
    kernels = shapes.TORCH_NPU | attention.TORCH_NPU
    stand_in(
        {
            "torch_npu": {
                **kernels,
                "__version__": _TORCH_NPU_VERSION,
                "version": Bundle(__version__=_TORCH_NPU_VERSION),
                "npu": npu,
                "atb": _namespace("torch_npu.atb", attention.ATB),
            },
            "torch_npu._C": {"_weak_ref_tensor": lambda tensor: tensor, "_NPUTaskGroupHandle": streams.TaskGroup},
            "torch_npu._C._distributed_c10d": {"ProcessGroupHCCL": Bundle(Options=Bundle)},
            "torch_npu.op_plugin.atb._atb_ops": {"_register_atb_extensions": inert},
            "torch_npu.profiler.dynamic_profile": {"step": inert},
            **triton.MODULES,
            "vllm_ascend.vllm_ascend_C": {},
            "acl": {},
            "fla_npu": {},
            "torchvision": {},
        }
    )
    sys.modules["torch_npu.npu"] = npu
    torch.ops.npu = _namespace("torch.ops.npu", kernels)
    torch.ops._C_ascend = _namespace("torch.ops._C_ascend", shapes.C_ASCEND | attention.C_ASCEND)
    _ignore_compiler_hints("_C_ascend")
