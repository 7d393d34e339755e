"""A transfer names memory by its addresses. This module says what that touches, and needs no torch."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.npu import call_sites
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.races import regions
from ascendsim.guest.npu.races.detector import Access, shadow_of
from ascendsim.guest.npu.races.regions import Addresses
from ascendsim.protocol.messages import PHANTOM_BASE, Launched, Span

_transfers = itertools.count(1)


def touch_spans(launched: Launched | None, spans: Sequence[Span], writes: bool) -> None:
    """Add device memory to what a launch or a transfer touches, by address."""
    if launched and spans:
        starts, lengths = np.array(sorted(spans), np.int64).T
        touch_ranges(launched, starts, starts + lengths, writes)


def touch_ranges(launched: Launched | None, starts: Addresses, ends: Addresses, writes: bool) -> None:
    """Do the same for ranges that are in order."""
    if launched is None or not len(starts) or starts[-1] < PHANTOM_BASE:
        return
    for store in list(npu.allocator.phantoms.values()):
        if store.cells is not None:
            own = slice(*np.searchsorted(starts, (store.address, store.address + store.nbytes)))
            if own.start < own.stop:
                region = regions.of_ranges(starts[own], ends[own] - starts[own])
                npu.races.touch(shadow_of(store), Access(launched, region, "write" if writes else "read"))


def begin(kind: Any, what: str, spans: Iterable[Span], *, writes: bool) -> Launched | None:
    """Note a transfer, which this thread makes and waits for. Return None if nobody watches."""
    if not run_spec().finds_races:
        return None
    thread, spec = this_process().thread_state(), this_process().spec
    agent, number = (spec.number, "thread", thread.number), next(_transfers)
    what, now_ns = f"{what} by {spec.instance}", this_process().now_ns()
    launched = Launched(kind, agent, number, thread.clock, what, call_sites.where(), now_ns)
    thread.learn({agent: number})
    touch_spans(launched, list(spans), writes)
    return launched
