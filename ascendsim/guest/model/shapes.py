"""For these torch_npu and vllm-ascend kernels, only the shapes of the results matter."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ascendsim.guest.instrument.placeholders import inert
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu

_ND_FORMAT = 2


def _rstd(x: Tensor) -> Tensor:
    return memory.empty((*x.shape[:-1], 1), torch.float32)


def _like_first(x: Tensor, *args: Any, **options: Any) -> Tensor:
    return memory.empty(x.shape, x.dtype)


def _add_rms_norm(x: Tensor, *args: Any, **options: Any) -> tuple[Tensor, ...]:
    return _like_first(x), _rstd(x), _like_first(x)


def _never_on_kv(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(kernel)
    def checked(*args: Any, **options: Any) -> Any:
        if any(isinstance(value, Tensor) and memory.holds_kv(value) for value in (*args, *options.values())):
            unsupported(f"the op {name} on KV")
        npu.timeline.count("device_ops", name)
        return kernel(*args, **options)

    return checked


def _table(kernels: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    return {name: _never_on_kv(name, kernel) for name, kernel in kernels.items()}


TORCH_NPU = _table(
    {
        "npu_rms_norm": lambda x, gamma, epsilon=1e-6: (_like_first(x), _rstd(x)),
        "npu_add_rms_norm": _add_rms_norm,
        "npu_swiglu": lambda x, dim=-1: memory.empty((*x.shape[:-1], x.shape[-1] // 2), x.dtype),
        "npu_top_k_top_p": _like_first,
        "npu_apply_rotary_pos_emb": lambda query, key, *args, **options: (query, key),
        "npu_rotary_mul": _like_first,
        "npu_fast_gelu": _like_first,
        "npu_mrope": lambda positions, query, key, *args, **options: (_like_first(query), _like_first(key)),
        # Attention without a cache, as in a vision encoder
        "npu_fusion_attention": lambda query, *args, **options: (_like_first(query), *[None] * 6),
        "_npu_flash_attention_unpad": inert,
        "_npu_rotary_embedding": inert,
        "_npu_matmul_add_fp32": inert,
    }
) | {
    "npu_format_cast": lambda x, acl_format, **options: x,
    "get_npu_format": lambda x: _ND_FORMAT,
}
C_ASCEND = _table(
    {
        "npu_add_rms_norm_bias": _add_rms_norm,
        "npu_apply_top_k_top_p": _like_first,
        "rotary_embedding": lambda positions, query, key, *args: (_like_first(query), _like_first(key)),
    }
) | {"weak_ref_tensor": lambda tensor: tensor}
