"""This module presents what the target's own image holds: CANN, torch_npu, the target's ops and further packages."""

import importlib
from collections.abc import Mapping
from typing import Any

import torch

from ascendsim.guest.instrument import placeholders
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.ops import c_ascend, c_ascend_rules, cann_runtime, overruns, package_rules, rules, torch_npu
from ascendsim.guest.ops.native import Effect, by_guess, by_rule
from ascendsim.protocol.messages import Image

_ND_FORMAT = torch_npu.FORMAT.ND
# These only change how a tensor is stored, or who owns it.
UNCHANGED: dict[str, Any] = {"npu_format_cast": lambda x, *args, **options: x, "get_npu_format": lambda x: _ND_FORMAT}
UNCHANGED["empty_with_format"] = lambda size, *, acl_format=_ND_FORMAT, **options: torch.empty(size, **options)
UNCHANGED["npu_format_cast_"] = UNCHANGED["npu_format_cast"]
UNCHANGED_C_ASCEND: dict[str, Any] = {
    "weak_ref_tensor": lambda tensor: tensor,
    "get_npu_view_from_cpu_tensor": memory.adopt,
    "supports_eccpu_offload": lambda: True,
}


def present(image: Image, effects: Mapping[str, Effect]) -> None:
    """Install the stand-ins for all that the image holds. `effects` has, by name, the ops that we follow on KV."""
    torch_npu.present_cann(image.cann)
    cann_runtime.install()
    npu.on_overrun = overruns.report
    if not image.has_triton:
        placeholders.withdraw("triton")
    if image.mooncake is None:
        placeholders.withdraw("mooncake")
    torch_npu.TorchNpu(image, rules.TORCH_NPU, rules.WHERE_REFUSED, rules.CORRECTIONS).install(effects)
    atb = {name: by_rule(f"torch_npu.atb.{name}", rule, effects.get(name)) for name, rule in rules.ATB.items()}
    vars(importlib.import_module("torch_npu").atb).update(atb)
    c_ascend.install(c_ascend_rules.RULES, effects)
    importlib.import_module("transformers.utils").is_torchaudio_available()  # It must remember that there is none.
    placeholders.stand_in({package: {} for package in (*image.packages, "torchaudio")})
    for package, own in package_rules.RULES.items():
        ops = {name: by_guess(f"{package}.{name}", rule) for name, rule in own.items()}
        placeholders.offer(package, ops)
        if package in image.packages:
            setattr(torch.ops, package, importlib.import_module(package))
