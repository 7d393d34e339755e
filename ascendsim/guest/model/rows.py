"""A row is one request's part of a step. Both runners describe their steps to the ledger as rows."""

import zlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ascendsim.guest.compat import adapters
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.upstream import probe
from ascendsim.guest.model import stamps
from ascendsim.protocol import oracle

Indices = NDArray[Any]


class History:
    """A history holds the hash of each prefix of a request, as far as this worker knows the tokens."""

    def __init__(self, known: Sequence[int], request: Any = None) -> None:
        """`request` is the scheduler's `NewRequestData`."""
        sampling, lora = probe(request, "sampling_params"), probe(request, "lora_request")
        self.sampling, self.has_choices = sampling, adapters.has_choices(sampling)
        # Requests with equal tokens may have other scripts or grammars, so the hashes of their outputs differ by this.
        self._tag = np.uint64(zlib.crc32(request.req_id.encode()) << 1 if self.has_choices else 0)
        self.has_prompt_logprobs = probe(sampling, "prompt_logprobs") is not None
        self.adapter_id: int = lora.lora_int_id if lora else 0
        self._first_sum = oracle.first_sum(lora.lora_name if lora else "")
        self.has_images = bool(probe(request, "mm_features"))
        embeds = probe(request, "prompt_embeds")
        self.prompt_length = len(probe(request, "prompt_token_ids", known) if embeds is None else embeds)
        self.replay_start: int = probe(request, "replay_start", 0)
        self.given = len(known)  # The request came with this number of tokens.
        self._tokens = np.zeros(0, np.int64)
        self._sums = np.zeros(0, np.uint64)
        self.prefixes = self._sums
        self.words = np.zeros(0, np.uint32)
        self.put(0, known)

    def __len__(self) -> int:
        return len(self._tokens)

    def known(self, start: int, count: int) -> Indices:
        return self._tokens[start : start + count]

    def outputs(self, positions: Any) -> oracle.Hashes:
        """Return the hashes that the model gives at these positions."""
        hashes: oracle.Hashes = self.prefixes[positions] ^ self._tag
        return hashes

    def first_unexpected(self, start: int, tokens: Indices) -> tuple[int, int] | None:
        """Return the first position at which these are not the request's tokens, and the right token for it.

        After the prompt, only the first token is certain. The others may be drafts.
        """
        if start >= self.given and not self.has_choices:
            right = np.array(oracle.next_tokens(self.prefixes[start - 1 : start], run_spec().shape))
        else:
            right = self._tokens[start : self.given][: len(tokens)]
        wrong = np.flatnonzero(tokens[: len(right)] != right)
        if not len(wrong):
            return None
        return start + int(wrong[0]), int(right[wrong[0]])

    def put(self, start: int, tokens: ArrayLike) -> None:
        """Set the tokens from `start` on. If they are known already, what follows them stays."""
        new = np.asarray(tokens, np.int64)
        if np.array_equal(self._tokens[start : start + len(new)], new):
            return
        sum_before = int(self._sums[start - 1]) if start else self._first_sum
        sums = oracle.prefix_sums(new, start, sum_before)
        prefixes = oracle.prefix_hashes(sums)
        self._tokens = np.concatenate((self._tokens[:start], new))
        self._sums = np.concatenate((self._sums[:start], sums))
        self.prefixes = np.concatenate((self.prefixes[:start], prefixes))
        self.words = np.concatenate((self.words[:start], stamps.words(prefixes)))


@dataclass
class Blocks:
    """These are a request's blocks in one KV cache group."""

    table: Indices
    parts: int = 1  # This is the number of entries in the table for each of the scheduler's blocks.
    slots: Indices | None = None  # These are the new tokens' slots, if the runner has worked them out.


@dataclass(eq=False)
class Row:
    """A row is one request's part of a step: which of its tokens the step computes, and in which blocks."""

    name: str
    history: History
    first: int  # This is the first new token's place in the batch.
    done: int  # This is the number of computed tokens before this step.
    length: int  # This is the number of computed tokens after it.
    groups: Sequence[Blocks]
    checked: bool = True  # If not, the row only writes, for others that share its prefix.
    spoilt: bool = False

    # The other fields say where recurrent states are.
    drafts: int = 0  # This number of tokens at the row's end are drafts. Each gets a state of its own.
    accepted: int = 1  # This is the number of tokens that the last step kept.
    checkpoint: int | None = None  # The state after this number of tokens is also kept, in the block before the last.
    # The light runner moves no state between blocks. It gives the lengths of this step and of the last one instead.
    scheduled: int | None = None
    scheduled_before: int | None = None

    written: dict[Hashable, Indices] = field(default_factory=dict)  # These are the slots, by a cache's geometry.
    new_slots: dict[Hashable, tuple[Indices, Indices]] = field(default_factory=dict)  # These come with positions.
    read_slots: dict[Hashable, tuple[Indices, Indices]] = field(default_factory=dict)  # So do these.

    def new_words(self) -> stamps.Words:
        """Return the words for the whole sequence, as this step writes them."""
        words = self.history.words[: self.length]
        return words ^ stamps.SPOILT if self.spoilt else words


@dataclass(eq=False)
class WholeRead:
    """This says where all the tokens of several rows are, so that a layer can check them at once."""

    rows: list[Row]
    blocks: Indices  # These are the rows' blocks, one after the other.
    words: stamps.Words  # Each slot of those blocks has one.
    unused: Indices  # These slots lie behind the end of their rows.

    @classmethod
    def of(cls, tables: Mapping[Row, Indices], block_size: int, last: "WholeRead | None") -> "WholeRead":
        """Return the read through these block tables. Most layers of a step have the same as the `last` one."""
        rows = list(tables)
        counts = [-(-row.length // block_size) for row in rows]  # This rounds up.
        blocks = np.concatenate([table[:count] for table, count in zip(tables.values(), counts, strict=True)])
        if last and last.rows == rows and len(last.words) == sum(counts) * block_size:
            return cls(rows, blocks, last.words, last.unused)
        words = np.zeros(sum(counts) * block_size, np.uint32)
        is_unused, start = np.ones(len(words), bool), 0
        for row, count in zip(rows, counts, strict=True):
            words[start : start + row.length] = row.history.words[: row.length]
            is_unused[start : start + row.length] = False
            start += count * block_size
        return cls(rows, blocks, words, np.flatnonzero(is_unused))
