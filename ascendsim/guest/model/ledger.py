"""The ledger follows one worker's steps through its caches. Both runners use it.

It sees only what the model sees: token ids, slots, block tables and lengths. So a mistake in the scheduler, in the
runner's input preparation or in a connector spoils the tokens that the client receives.

A wrong read alone is no finding. After a failed load, for example, the scheduler throws the step's tokens away.
"""

import functools
import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ascendsim.events import KVMisread, KVRecomputed, Misread
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.model import explanations
from ascendsim.guest.model.caches import Mismatch
from ascendsim.guest.model.choices import Place
from ascendsim.guest.model.layers import Layer, by_attention
from ascendsim.guest.model.rows import History, Row
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.unwatched import unwatched
from ascendsim.guest.shims.distributed import groups
from ascendsim.history import CachesPlaced
from ascendsim.protocol import oracle
from ascendsim.protocol.request_ids import request_number

_WRITES_TOLD = 2
_ENDED_REQUESTS = 64  # The ledger remembers this number of ended requests, so that an explanation can name them.


class Ledger:
    """The ledger writes and checks the stamps in one worker's caches, and gives the tokens that follow from them.

    A row that has read a wrong stamp is *spoilt*: its next token differs from the one that the client expects.
    """

    def __init__(self, ranks: groups.Group, stages: groups.Group) -> None:
        self.ranks, self.stages = ranks, stages
        self.layers: list[Layer] = []
        self.histories: dict[str, History] = {}
        self.rows: Sequence[Row] = ()
        self._ended: deque[tuple[str, History]] = deque(maxlen=_ENDED_REQUESTS)
        # This has the position of each reported misread, by the request's name and by whether a drafter read it.
        self._reported: dict[tuple[str, bool], int] = {}
        self._written: set[Layer] = set()
        self._read: set[Layer] = set()
        self._is_placed = False
        self._sampled: oracle.Hashes = np.zeros(0, np.uint64)

    @functools.cached_property
    def model_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if not layer.is_draft]

    @functools.cached_property
    def layers_by_attention(self) -> dict[str, list[Layer]]:
        return by_attention(self.layers)

    def forget(self, names: Iterable[str]) -> None:
        """Drop the requests that have ended. The latest histories are kept, to recognise their stale KV."""
        for name in names:
            history = self.histories.pop(name, None)
            if history is not None:
                self._ended.append((name, history))
            for is_draft in (False, True):
                self._reported.pop((name, is_draft), None)

    def begin(self, rows: Sequence[Row]) -> None:
        """Begin a step. If a row starts at or before its reported misread, report that its KV is computed again."""
        if not self._is_placed:
            self._is_placed, spec = True, this_process().spec
            tensors = tuple(cache.placed for layer in self.layers for cache in layer.caches)
            loop.record(CachesPlaced(loop.now_ns, spec.instance, spec.name, tensors))
        self.rows = rows
        self._written = set()
        self._read = set()
        for row in rows:
            npu.allocator.writes.append(explanations.StepWrite(row.name, row.written, loop.now_ns))
            for is_draft in (False, True):
                if row.done <= self._reported.get((row.name, is_draft), -1):
                    del self._reported[row.name, is_draft]
                    loop.record(KVRecomputed(loop.now_ns, *self._about(row), is_draft))

    def has_written(self, layer: Layer) -> bool:
        return layer in self._written

    def leave_writing_to_kernels(self, layer: Layer) -> None:
        """Make `write` skip the layer in this step, because its kernels write the stamps."""
        self._written.add(layer)

    def leave_reading_to_kernels(self, layer: Layer) -> None:
        """Make `visit` skip reading the layer in this step, because its kernels check the stamps."""
        self._read.add(layer)

    @unwatched
    def write(self, layer: Layer) -> None:
        """Write what this step adds to the layer's cache, unless that is done."""
        if layer in self._written:
            return
        self._written.add(layer)
        for row in self.rows:
            for cache in layer.caches:
                if mismatch := cache.advance(row):
                    self.mismatched(row, layer, mismatch)
                    # The cache has stopped at the wrong place. Write it again, without the check.
                    checked = row.checked
                    row.checked = False
                    cache.advance(row)
                    row.checked = checked

    @unwatched
    def visit(self, layer: Layer) -> None:
        """Write the layer's cache and read it, as far as that is not done."""
        self.write(layer)
        if layer in self._read:
            return
        self._read.add(layer)
        for row in self.rows:
            for cache in layer.caches:
                if row.checked and not row.spoilt and (mismatch := cache.read(row)):
                    self.mismatched(row, layer, mismatch)

    def mismatched(self, row: Row, layer: Layer, mismatch: Mismatch) -> None:
        """Handle a wrong stamp. Only a request's first one is explained and reported."""
        if (row.name, layer.is_draft) in self._reported:
            row.spoilt |= not layer.is_draft
        else:
            known = explanations.Known(self.layers, self.histories, dict(self._ended))
            self.misread(row, explanations.explain(row, mismatch, known, is_draft=layer.is_draft), mismatch)

    def misread(self, row: Row, misread: Misread, mismatch: Mismatch | None = None) -> None:
        """Spoil the row's tokens, and report why. A drafter's KV decides no token."""
        row.spoilt |= not misread.is_draft
        if (row.name, misread.is_draft) not in self._reported:
            self._reported[row.name, misread.is_draft] = misread.first_position
            address = explanations.address_of(mismatch) if mismatch else None
            writes = tuple(itertools.islice(explanations.writes_to(mismatch), _WRITES_TOLD)) if mismatch else ()
            stack = () if npu.queue.is_draining else locations.stack()  # A graph's kernels have no line.
            loop.record(KVMisread(loop.now_ns, *self._about(row), misread, stack, address, writes))

    def _about(self, row: Row) -> tuple[str, str, int | None]:
        """Return the instance, the process and the request number, which are the common fields of our events."""
        return this_process().spec.instance, this_process().spec.name, request_number(row.name)

    def hand_on(self, tokens: Any = None) -> None:
        """Give the next pipeline stage the step's tokens, and say which rows are spoilt."""
        npu.timeline.settle()
        spoilt = {row.name for row in self.rows if row.spoilt}
        self.stages.post((tokens, spoilt, npu.timeline.busy_until_ns), [self.stages.index + 1], "hidden")

    def take_over(self) -> tuple[Any, set[str]]:
        """Wait for the pipeline stage before this one, and return what it has handed on."""
        npu.timeline.settle()
        tokens, spoilt, ready_ns = self.stages.take(self.stages.index - 1, "hidden")
        npu.timeline.wait_for_others(ready_ns)
        return tokens, spoilt

    def outputs(self, count: int) -> oracle.Hashes:
        """Return a hash for each of the batch's first `count` tokens. A token that no row has gets a spoilt one."""
        hashes = np.full(count, oracle.SPOILT)
        for row in self.rows:
            room = max(0, count - row.first)
            own = row.history.outputs(slice(row.done, row.length))[:room]
            if row.spoilt:
                own = own | oracle.SPOILT
            hashes[row.first : row.first + len(own)] = own
        return hashes

    def sample(self, hashes: oracle.Hashes) -> list[int]:
        """Return the next tokens. This waits for the other ranks, so that every rank's KV counts."""
        first, *others = self.ranks.exchange(hashes)
        for share in others:
            # A hash is spoilt if the ranks disagree on it, or if one of them has spoilt it.
            is_spoilt = (share != first) | (share & oracle.SPOILT)
            first = first | is_spoilt.astype(np.uint64)
        self._sampled = first
        tokens = oracle.next_tokens(first, run_spec().shape)
        if any(row.history.has_choices for row in self.rows):
            for index, place in enumerate(self.places()):
                if place and place.row.history.has_choices:
                    tokens[index] = place.choose()
        return tokens

    def keep_samples(self, own: slice) -> None:
        self._sampled = self._sampled[own]

    def places(self) -> list[Place | None]:
        """Return the place of each hash that was last sampled. Padding has none."""
        known: dict[int, Place] = {}
        for row in self.rows:
            positions = np.arange(row.length - row.drafts - 1, row.length)
            for position, output in zip(positions.tolist(), row.history.outputs(positions).tolist(), strict=True):
                known |= {output | is_spoilt: Place(row, position, is_spoilt) for is_spoilt in (False, True)}
        return list(map(known.get, self._sampled.tolist()))
