"""These are the reference kernels for everything but attention. Parameters are those of torch_npu's schemas."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ascendsim.guest.npu import memory
from ascendsim_backend.cpu.launching import compute, like, require, require_floats, unmodelled

_ND_FORMAT = 2


def _norm(
    op: str, x: Tensor, residual: Tensor | None, gamma: Tensor, bias: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    require_floats(op, x, *([] if residual is None else [residual]))
    require(x.shape[x.dim() - gamma.dim() :] == gamma.shape, op, "gamma must have the shape of the last dimensions")
    require(residual is None or residual.shape == x.shape, op, "both addends must have one shape")
    results = like(x), memory.empty((*x.shape[: -gamma.dim()], *[1] * gamma.dim()), torch.float32), like(x)

    def formula(x: Tensor, residual: Tensor | None, gamma: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
        total = x if residual is None else x + residual
        rstd = (total.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + eps).rsqrt()
        return total * rstd * gamma + (0 if bias is None else bias), rstd, total

    compute(op, results, formula, x, residual, gamma, bias)
    return results


def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, ...]:
    return _norm("npu_rms_norm", self, None, gamma, None, epsilon)[:2]


def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, ...]:
    return _norm("npu_add_rms_norm", x1, x2, gamma, None, epsilon)


def npu_add_rms_norm_bias(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None = None, epsilon: float = 1e-6
) -> tuple[Tensor, ...]:
    return _norm("npu_add_rms_norm_bias", x1, x2, gamma, beta, epsilon)


def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    require_floats("npu_swiglu", self)
    require(self.shape[dim] % 2 == 0, "npu_swiglu", "the dimension that it splits must be even")
    result = like(self.narrow(dim, 0, self.shape[dim] // 2))
    compute("npu_swiglu", [result], lambda x: functional.silu(x.chunk(2, dim)[0]) * x.chunk(2, dim)[1], self)
    return result


def npu_fast_gelu(self: Tensor) -> Tensor:
    require_floats("npu_fast_gelu", self)
    compute("npu_fast_gelu", [result := like(self)], lambda x: x * torch.sigmoid(1.702 * x), self)
    return result


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, mode: str | None) -> Tensor:
    if mode == "interleave":
        return x * cos + torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) * sin
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


def npu_rotary_mul(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    op = "npu_rotary_mul"
    unmodelled(op, {"rotate": rotate})
    require_floats(op, self, r1, r2)
    require(
        rotary_mode in ("half", "interleave") and self.shape[-1] % 2 == 0, op, "it rotates pairs, by half or interleave"
    )
    compute(op, [result := like(self)], lambda x, cos, sin: _rotate(x, cos, sin, rotary_mode), self, r1, r2)
    return result


def npu_mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    *,
    mrope_section: Sequence[int] | None = None,
    rotary_mode: str | None = "half",
    cache_mode: str | None = "default",
) -> tuple[Tensor, Tensor]:
    op, width = "npu_mrope", cos_sin_cache.shape[-1]
    unmodelled(op, {"an interleaved cache": cache_mode == "interleave"})
    require_floats(op, query, key, cos_sin_cache)
    require(query.dim() == key.dim() == cos_sin_cache.dim() == 2, op, "query, key and the cache must have 2 dimensions")
    require(
        positions.dim() == 1 or 2 * sum(mrope_section or ()) == width, op, "its sections must add up to half the cache"
    )

    def formula(positions: Tensor, query: Tensor, key: Tensor, cache: Tensor) -> tuple[Tensor, ...]:
        angles = cache[positions].unflatten(-1, (2, -1))
        if positions.dim() == 2:
            angles = torch.cat(
                [part[axis] for axis, part in enumerate(angles.split(list(mrope_section or ()), -1))], -1
            )
        cos, sin = (angles.repeat_interleave(2, -1) if rotary_mode == "interleave" else angles.repeat(1, 1, 2)).split(
            1, 1
        )
        heads = (each.unflatten(-1, (-1, head_size)) for each in (query, key))
        return tuple(torch.cat((_rotate(x[..., :width], cos, sin, rotary_mode), x[..., width:]), -1) for x in heads)

    compute(op, results := (like(query), like(key)), formula, positions, query, key, cos_sin_cache)
    return results


def _npu_rotary_embedding(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, cos_sin_cache: Tensor, is_neox_style: bool
) -> None:
    mode = "half" if is_neox_style else "interleave"
    rotated = npu_mrope(positions, query, key, cos_sin_cache, head_size, rotary_mode=mode)
    compute("_npu_rotary_embedding", (query, key), lambda *values: values, *rotated)


def npu_top_k_top_p(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    def formula(logits: Tensor, p: Tensor | None, k: Tensor | None) -> Tensor:
        ranked, order = logits.sort(-1, descending=True)
        if k is not None:
            ranked = ranked.masked_fill(ranked < ranked.gather(-1, k.long()[:, None] - 1), -torch.inf)
        if p is not None:
            shares = ranked.softmax(-1)
            ranked = ranked.masked_fill(shares.cumsum(-1) - shares >= p[:, None], -torch.inf)
        return ranked.scatter(-1, order, ranked)

    require(logits.dim() == 2, "npu_top_k_top_p", "the logits must have 2 dimensions")
    compute("npu_top_k_top_p", [result := like(logits)], formula, logits, p, k)
    return result


def _npu_matmul_add_fp32(x: Tensor, weight: Tensor, C: Tensor) -> None:
    compute("_npu_matmul_add_fp32", [C], lambda x, weight, total: total + x.T @ weight, x, weight, C)


def npu_format_cast(self: Tensor, acl_format: int, **options: Any) -> Tensor:
    """Return the tensor itself. A format is only a layout in memory, and changes no value."""
    return self


def get_npu_format(self: Tensor) -> int:
    return _ND_FORMAT


def _product(op: Any) -> Callable[..., Tensor]:
    """Return a kernel that multiplies in float32.

    Most CPUs convert 16-bit floats much faster than they multiply them.
    """

    def kernel(*operands: Tensor, **scalars: Any) -> Tensor:
        shaped = op(*map(memory.meta, operands), **scalars)
        require(len({each.dtype for each in operands}) == 1, op.__name__, "its operands must have one type")
        compute(op.__name__, [result := like(shaped)], functools.partial(op, **scalars), *operands)
        return result

    return kernel


def by_name(*kernels: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {kernel.__name__: kernel for kernel in kernels}


TORCH_NPU = by_name(
    npu_rms_norm, npu_add_rms_norm, npu_swiglu, npu_fast_gelu, npu_rotary_mul, npu_mrope, _npu_rotary_embedding,
    npu_top_k_top_p, _npu_matmul_add_fp32, npu_format_cast, get_npu_format,
)  # fmt: skip
C_ASCEND = by_name(npu_add_rms_norm_bias) | {
    "npu_apply_top_k_top_p": npu_top_k_top_p,
    "weak_ref_tensor": lambda tensor: tensor,
}
ATEN = {op.__name__: _product(op) for op in (torch.mm, torch.addmm, torch.bmm)}
