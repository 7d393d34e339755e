"""CANN has rules for a call that no meta kernel checks. This module holds the target to them.

The sources are torch_npu's documentation of each op, `CheckFAISeqlenDataInTND` in CANN's ops-transformer, and
vllm-ascend's #10956.
"""

import re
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
_ATTENDS = re.compile("attention|attn|lightning_indexer|flash_mla")
_SLOTS = re.compile("slot|cache_index")


def only_reads(op: str, arguments: Mapping[Any, Any]) -> bool:
    """Return whether a native op attends through a block table, and has no slots to write to."""
    given = [str(name) for name, value in arguments.items() if value is not None]
    has_table = any("block_table" in name for name in given)
    return has_table and bool(_ATTENDS.search(op)) and not any(map(_SLOTS.search, given))


def refuse_if_broken(op: str, arguments: Mapping[str, Any]) -> None:
    """Raise the target's `kernel-input` if the call breaks a rule."""
    if op in _ENDS:
        _check_ends(op, arguments)
        _check_table(op, arguments)
    elif op == "npu_grouped_matmul":
        _check_lists(op, arguments)


def check_permutations(op: str, arguments: Mapping[str, Any]) -> None:
    """A matrix product that transposes its first two arguments needs a place in each permutation for each dimension."""
    for (name, tensor), key in zip(arguments.items(), ("perm_x1", "perm_x2"), strict=False):
        if (order := arguments.get(key)) and isinstance(tensor, torch.Tensor) and tensor.dim() != len(order):
            refuse_call(f"{op} gets {tensor.dim()} dimensions as {name}, but {key} has {len(order)}")


def _check_table(op: str, arguments: Mapping[str, Any]) -> None:
    """A block table must have room for the longest sequence."""
    table, block_size = arguments.get("block_table"), arguments.get("block_size")
    lengths = arguments.get("actual_seq_lengths_kv", arguments.get("actual_seq_kvlen"))
    if table is None or not block_size or not isinstance(lengths, list | tuple):
        return
    longest, room = int(max(lengths, default=0)), table.shape[-1] * block_size
    if longest > room:
        refuse_call(f"{op} gets a sequence of {longest} tokens, but its block table has room for only {room}")


def _check_lists(op: str, arguments: Mapping[str, Any]) -> None:
    """If the experts' weights come as a list, each must have a scale and a bias of its own."""
    weights = len(arguments["weight"])
    for name in ("scale", "bias"):
        if (count := len(arguments.get(name) or ())) not in (0, weights):
            refuse_call(f"{op} gets {weights} tensors as weight, but {count} as {name}")


def _check_ends(op: str, arguments: Mapping[str, Any]) -> None:
    """In the layout TND, one dimension has the tokens of all sequences. The last must end at the last token."""
    ends = arguments.get(_ENDS[op])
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
