"""These are our rules for ops whose makers publish no meta kernel. A rule takes meta tensors, and returns some."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ascendsim.guest.instrument.placeholders import inert
from ascendsim.guest.ops.native import Rule
from ascendsim.guest.ops.torch_npu import workspace


def like(tensor: Tensor, *args: Any, **options: Any) -> Tensor:
    return tensor.new_empty(tensor.shape)


_FLOAT4 = (296, 297)  # These are torch_npu's numbers for the two types.


def _grouped_matmul(x: Sequence[Tensor], weight: Sequence[Tensor], *, output_dtype: Any = None, **options: Any) -> Any:
    """Return one result for all groups. Where two 4-bit weights share a byte, the scales have the true width."""
    scales = (options.get("antiquant_scale") or options["scale"])[0]
    assert options["split_item"] in (2, 3) and len(x) == 1
    width = scales.shape[-2] if scales.dim() == weight[0].dim() + 1 else scales.shape[-1]
    dtype = output_dtype if isinstance(output_dtype, torch.dtype) else torch.bfloat16
    return [x[0].new_empty((len(x[0]), width), dtype=dtype)]


def _as_wide_as_its_scales(results: Any, *, x: Any, weight: Any, **options: Any) -> Any:
    """Correct a product of 4-bit floats. The meta kernel guesses from the input's width how the weights are packed."""
    is_packed = options.get("x_dtype") in _FLOAT4 and options.get("split_item") in (2, 3) and options.get("scale")
    if not is_packed:
        return results
    options["output_dtype"] = results[0].dtype
    return _grouped_matmul(x, weight, **options)


def _without_unused_scales(results: Any, *, weight_quant_mode: int = 0, **options: Any) -> Any:
    """Give None where the real op does, by its source in Ascend/op-plugin."""
    return results if weight_quant_mode else (*results[:4], None, *results[5:])


def _fusion_attention(query: Tensor, key: Tensor, value: Tensor, head_num: int, *args: Any, **options: Any) -> Any:
    """Return the output, the softmax's statistics, and the state of the dropout. The target uses only the first."""
    width = value.shape[-1] if query.dim() > 3 or query.shape[1] == head_num else query.shape[-1]
    statistics = [query.new_empty(0, dtype=torch.float32) for _ in range(3)]
    return query.new_empty((*query.shape[:-1], width)), *statistics, 0, 0, 0


def plan(*args: Any, **options: Any) -> Tensor:
    """Return the buffer in which an op plans how a later kernel splits its work."""
    return torch.empty(1024, dtype=torch.int32, device="meta")


# The ops of ATB have their schemas only in a native library. They write their results into arguments.
_ATB = (
    "_npu_reshape_and_cache _npu_paged_attention _npu_paged_attention_splitfuse _npu_flash_attention "
    "_npu_flash_attention_qlens _npu_flash_attention_unpad _npu_rotary_embedding _npu_matmul_add_fp32 "
    "_npu_flash_attention_v3 _npu_flash_attention_unpad_v2 _npu_paged_attention_splitfuse_v2"
)
TORCH_NPU: dict[str, Rule] = {
    **dict.fromkeys(_ATB.split(), inert),
    "_npu_paged_attention_get_workspace": workspace,
    "npu_top_k_top_p": like,
    "npu_convert_weight_to_int4pack": lambda x, *args, **options: x.new_empty((*x.shape[:-1], x.shape[-1] // 8)),
    "npu_fusion_attention": _fusion_attention,
    "npu_apply_rotary_pos_emb": lambda query, key, *args, **options: (query, key),
    "npu_mrope": lambda positions, query, key, *args, **options: (like(query), like(key)),
}
ATB: dict[str, Rule] = {"npu_paged_cache_load": inert, "npu_ring_mla": inert}
# The wheel's meta kernels of these ops refuse some calls that the real kernels take.
WHERE_REFUSED: dict[str, Rule] = {"npu_grouped_matmul": _grouped_matmul}
# The wheel's meta kernels of these ops do not always give what the real op gives.
CORRECTIONS: dict[str, Rule] = {
    "npu_mla_prolog_v3": _without_unused_scales,
    "npu_grouped_matmul": _as_wide_as_its_scales,
}
