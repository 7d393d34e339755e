"""The fault `thread-switches`: a thread may lose the CPU at a lock, a queue or a socket, as it may on a machine."""

import random

from ascendsim.guest import kernel, this

_MEAN_NS = 100_000
_LONGEST_NS = 5_000_000  # Python's switch interval

_chance = 0.0
_rng = random.Random()


def enable(chance: float) -> None:
    global _chance
    _chance = chance
    _rng.seed(f"{this.spec.run.seed}/{this.spec.number}/switches")


def maybe() -> None:
    if _chance and kernel.current() and _rng.random() < _chance:
        kernel.sleep_ns(min(round(_rng.lognormvariate(0, 1.5) * _MEAN_NS / 3), _LONGEST_NS))
