"""Under the fault `thread-switches`, a thread may lose the CPU at a lock, a queue or a socket, as on a real machine."""

import random

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import run_spec, this_process

_MEAN_NS = 100_000
_LONGEST_NS = 5_000_000  # Python's switch interval

_chance = 0.0
_rng = random.Random()


def enable(chance: float) -> None:
    global _chance
    _chance = chance
    _rng.seed(f"{run_spec().seed}/{this_process().spec.number}/switches")


def maybe() -> None:
    if _chance and loop.current() and _rng.random() < _chance:
        loop.sleep_ns(min(round(_rng.lognormvariate(0, 1.5) * _MEAN_NS / 3), _LONGEST_NS))


def is_enabled() -> bool:
    return bool(_chance)
