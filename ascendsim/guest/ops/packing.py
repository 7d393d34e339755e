"""In the layout TND, one dimension has the tokens of all sequences. CANN refuses a call whose lengths do not fill it.

The sources are `CheckFAISeqlenDataInTND` in CANN's ops-transformer, and vllm-ascend's #10956.
"""

from collections.abc import Mapping
from typing import Any

import torch

from ascendsim.guest.instrument.attribution import refuse_call

# These arguments say where each sequence's queries end.
_ENDS = {
    "npu_fused_infer_attention_score": "actual_seq_lengths",
    "npu_fused_infer_attention_score_v2": "actual_seq_qlen",
    "npu_fusion_attention": "actual_seq_qlen",
}


def refuse_if_unfilled(op: str, arguments: Mapping[str, Any]) -> None:
    """Raise the target's `kernel-input` if the last sequence does not end at the last token."""
    ends = arguments.get(_ENDS.get(op, ""))
    if not (isinstance(ends, list | tuple) and ends and arguments.get("input_layout") == "TND"):
        return
    if arguments.get("query_rope") is not None:  # Latent attention is planned by other code, with other rules.
        return
    tokens, last = len(arguments["query"]), int(ends[-1])
    if last != tokens and not (op == "npu_fusion_attention" and _may_leave_tokens_out(last, tokens)):
        refuse_call(f"{op} gets {tokens} tokens in the layout TND, but {_ENDS[op]} ends at {last}")


def _may_leave_tokens_out(last: int, tokens: int) -> bool:
    """Return whether the other tokens count as padding. Since CANN 9, a length of 0 at the end must say so."""
    return last == 0 or (last < tokens and int(torch.version.cann.partition(".")[0]) < 9)
