"""The ledger follows one worker's steps through its caches. Both runners use it.

It sees only what the model sees: token ids, slots, block tables and lengths. So a mistake in the scheduler, in the
runner's input preparation or in a connector spoils the tokens that the client receives.

A wrong read alone is no finding. After a failed load, for example, the scheduler throws the step's tokens away.
"""

import functools
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ascendsim.events import KVMisread, KVRecomputed, Misread
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.model import explanations
from ascendsim.guest.model.caches import Mismatch
from ascendsim.guest.model.layers import Layer
from ascendsim.guest.model.rows import History, Row
from ascendsim.guest.npu.device import npu
from ascendsim.guest.shims.distributed import groups
from ascendsim.protocol import oracle
from ascendsim.protocol.request_ids import request_number

_ENDED_REQUESTS = 64  # An explanation can name so many of the requests that have ended.


class Ledger:
    def __init__(self, ranks: groups.Group, stages: groups.Group) -> None:
        self.ranks, self.stages = ranks, stages
        self.layers: list[Layer] = []
        self.histories: dict[str, History] = {}
        self.rows: Sequence[Row] = ()
        self._ended: deque[tuple[str, History]] = deque(maxlen=_ENDED_REQUESTS)
        self._reported: dict[tuple[str, bool], int] = {}  # A request's misread is at this position.
        self._written: set[Layer] = set()
        self._read: set[Layer] = set()

    @functools.cached_property
    def model_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if not layer.is_draft]

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            if (history := self.histories.pop(name, None)) is not None:
                self._ended.append((name, history))
            for is_draft in (False, True):
                self._reported.pop((name, is_draft), None)

    def begin(self, rows: Sequence[Row]) -> None:
        self.rows, self._written, self._read = rows, set(), set()
        for row in rows:
            npu.allocator.writes.append(explanations.StepWrite(row.name, row.written))
            for is_draft in (False, True):
                if row.done <= self._reported.get((row.name, is_draft), -1):
                    del self._reported[row.name, is_draft]
                    loop.record(KVRecomputed(loop.now_ns, *self._about(row), is_draft))

    def has_written(self, layer: Layer) -> bool:
        return layer in self._written

    def leave_writing_to_kernels(self, layer: Layer) -> None:
        self._written.add(layer)

    def leave_reading_to_kernels(self, layer: Layer) -> None:
        self._read.add(layer)

    def write(self, layer: Layer) -> None:
        """Write what this step adds to the layer's cache, unless that is done."""
        if layer in self._written:
            return
        self._written.add(layer)
        for row in self.rows:
            for cache in layer.caches:
                if mismatch := cache.advance(row):
                    self.mismatched(row, layer, mismatch)
                    checked, row.checked = row.checked, False
                    cache.advance(row)
                    row.checked = checked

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
        if (row.name, layer.is_draft) in self._reported:
            row.spoilt |= not layer.is_draft
        else:
            known = explanations.Known(self.layers, self.histories, dict(self._ended))
            self.misread(row, explanations.explain(row, mismatch, known, is_draft=layer.is_draft))

    def misread(self, row: Row, misread: Misread) -> None:
        """Spoil the row's tokens, and report why. A drafter's KV decides no token."""
        row.spoilt |= not misread.is_draft
        if (row.name, misread.is_draft) not in self._reported:
            self._reported[row.name, misread.is_draft] = misread.first_position
            loop.record(KVMisread(loop.now_ns, *self._about(row), misread))

    def _about(self, row: Row) -> tuple[str, str, int | None]:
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
        """Return the hash for each of the batch's first tokens. A place that no row has is spoilt."""
        hashes = np.full(count, oracle.SPOILT)
        for row in self.rows:
            own = row.history.prefixes[row.done : row.length][: max(0, count - row.first)]
            hashes[row.first : row.first + len(own)] = own | oracle.SPOILT if row.spoilt else own
        return hashes

    def sample(self, hashes: oracle.Hashes) -> list[int]:
        """Return the next tokens. This waits for the other ranks, so that every rank's KV counts."""
        first, *others = self.ranks.exchange(hashes)
        for share in others:
            first = first | ((share != first) | (share & oracle.SPOILT)).astype(np.uint64)
        return oracle.next_tokens(first, run_spec().shape)
