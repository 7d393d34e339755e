"""In a wide pipeline stage, only ranks 0, 1 and the last run the real model runner. The others are *followers*.

A follower runs the light runner, so it takes no part in the collectives of a model or of its runner. In those, the
real ranks meet each other, and rank 1 gives its value for each follower too. A connector's collectives are whole.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from types import FrameType

import numpy as np

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.protocol.oracle import Hashes

_CONNECTORS = ("/kv_transfer/", "/ec_transfer/")
UNKNOWN = np.uint64(2)  # A token gets this hash if only a follower's model would compute it.
_is_apart = False
_hashes: Hashes | None = None


def is_follower(rank: int) -> bool:
    """Return whether this rank of the instance is a follower. The TP and PCP ranks of a stage are neighbours."""
    size = run_spec().followed.get(this_process().spec.instance)
    return size is not None and 1 < rank % size < size - 1


def leader_of(rank: int) -> int:
    """Return the real rank that stands for this one."""
    if not is_follower(rank):
        return rank
    return rank - rank % run_spec().followed[this_process().spec.instance] + 1


@contextlib.contextmanager
def apart() -> Iterator[None]:
    """In this context, real ranks and followers run different code."""
    global _is_apart
    before, _is_apart = _is_apart, this_process().spec.instance in run_spec().followed
    try:
        yield
    finally:
        _is_apart = before


def are_apart(ranks: Sequence[int]) -> bool:
    """Return whether the followers among these ranks stay away from the collective that is being called.

    Outside a connector, another thread only works for the runner, as that of EPLB does.
    """
    is_runners = _is_apart or not loop.on_main_thread()
    return is_runners and any(map(is_follower, ranks)) and not _is_in_a_connector()


def _is_in_a_connector() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in run_spec().connector_packages or any(map(frame.f_code.co_filename.__contains__, _CONNECTORS)):
            return True
        frame = frame.f_back
    return False


def note_hashes(hashes: Hashes | None) -> None:
    """Keep the hashes of all the tokens of a pass. With sequence parallelism, the followers have some of them.

    With PCP there are none to keep, because only a rank's own runner knows which tokens it has.
    """
    global _hashes
    _hashes = hashes


def hashes_from(start: int, count: int) -> Hashes:
    return np.full(count, UNKNOWN) if _hashes is None else _hashes[start : start + count]
