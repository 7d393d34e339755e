"""This module compares a kernel's own lengths, tables and slots with the rows of the step.

A backend may give a kernel only some of the rows, and may pad them. So we find a sequence's row by its blocks.
"""

from collections import abc
from collections.abc import Iterator

import numpy as np

from ascendsim.guest.model.caches import Cache, StateCache, TokenCache
from ascendsim.guest.model.kernel_calls import KernelCall, Sequence
from ascendsim.guest.model.rows import Indices, Row

Flaw = tuple[Row, str]


def flaws(call: KernelCall, caches: abc.Sequence[Cache], rows: abc.Sequence[Row]) -> Iterator[Flaw]:
    """Yield each row that the call gets wrong, and what is wrong. `caches` are those that the call may use."""
    slots = call.slots()
    if slots is not None:
        yield from _of_slots(call.op, slots, caches, rows)
    has_all_tokens = call.tokens == sum(row.length - row.done for row in rows)
    # A kernel that gets a cache in blocks of another size has a table of its own.
    caches = [cache for cache in caches if _gets_same_blocks(call, cache)]
    waiting = list(rows) if caches else []
    sequences = call.sequences()
    if waiting and has_all_tokens and sequences and all(each.length == 0 for each in sequences):
        yield waiting[0], f"{call.op} reads 0 of its {waiting[0].length} tokens"  # Padding cannot fill a whole batch.
    for sequence in sequences:
        if sequence.is_padding or not waiting:
            continue
        owners = [row for row in waiting if _owns(row, sequence, caches)]
        if not owners:
            yield waiting[0], f"{call.op} gets blocks that are not its own"
            return
        verdicts = [(row, _flaw_of(row, sequence, has_all_tokens=has_all_tokens)) for row in owners]
        row, flaw = min(verdicts, key=lambda verdict: verdict[1] is not None)  # Prefer an owner that fits.
        if flaw:
            yield row, f"{call.op} {flaw}"
        # Sequences come in the order of the rows. A row goes on waiting only if more sequences of it will follow.
        has_more = _is_one_token_of(row, sequence) and sequence.length != row.length
        finished = waiting.index(row)
        if not has_more:
            finished += 1
        del waiting[:finished]


def _gets_same_blocks(call: KernelCall, cache: Cache) -> bool:
    """Return whether one of the call's tensors has as many blocks as this cache."""
    return any(len(given) == len(cache.tensor) for given in call.caches)


def _owns(row: Row, sequence: Sequence, caches: abc.Sequence[Cache]) -> bool:
    """Return whether the sequence's state, or each of its block tables, belongs to this row."""
    if sequence.state is not None:
        return any(sequence.state in row.groups[each.group].table for each in caches if isinstance(each, StateCache))
    used = [each.used_blocks(row) for each in caches if isinstance(each, TokenCache)]
    for table in sequence.tables:
        starts_with_own_blocks = any(np.array_equal(table[: len(own)], own) for own in used)
        if not starts_with_own_blocks:
            return False
    return True


def _is_one_token_of(row: Row, sequence: Sequence) -> bool:
    """Return whether the sequence is a single token of a longer row. Some backends split a row in that way."""
    is_within = sequence.length is not None and row.done < sequence.length <= row.length
    return is_within and sequence.queries == 1 and row.length - row.done > 1


def _flaw_of(row: Row, sequence: Sequence, *, has_all_tokens: bool) -> str | None:
    """Say which of the sequence's counts does not fit the row. Return None if they all fit."""
    count = row.length - row.done
    if _is_one_token_of(row, sequence):
        return None
    if sequence.queries not in (None, count):
        # A kernel with other tokens than the step's has a rank's share of them, or padding.
        return f"is told of {sequence.queries} new tokens, and there are {count}" if has_all_tokens else None
    if sequence.length not in (None, row.length):
        return f"reads {sequence.length} of its {row.length} tokens"
    if sequence.done not in (None, row.done):
        return f"goes on after token {sequence.done}, and not after {row.done}"
    return None


def _of_slots(op: str, given: Indices, caches: abc.Sequence[Cache], rows: abc.Sequence[Row]) -> Iterator[Flaw]:
    """Yield a flaw unless the kernel's slots are a consecutive part of the slots that the step must write."""
    kinds = [each for each in caches if type(each) is TokenCache and each.slots_per_row == 1]
    if len(kinds) < len(caches):
        return
    for cache in kinds:
        written = given[given >= cache.block_size]  # The others are padding.
        due = np.concatenate([cache.new_slots(row)[0] for row in rows])
        if len(given) == len(due) > 1 and given.min() >= 0 and not len(written):
            continue  # Each of the step's tokens would go to the null block.
        start = 0
        if len(due) and len(written):
            start = int(np.argmax(due == written[0]))
        if np.array_equal(due[start : start + len(written)], written):
            return
    missed = (row for row in rows if not np.isin(kinds[0].new_slots(row)[0], given).all())
    yield next(missed, rows[0]), f"{op} writes to other slots than the step's"
