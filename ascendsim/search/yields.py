"""There are several ways to draw a cell. The search takes those most that have lately found most for their time."""

import random
from collections.abc import Sequence

from pydantic import RootModel

_KEPT = 0.98  # Each further cell of a way leaves so much weight to its earlier ones.
_FIRST = 10.0, 10.0  # A way that has not run counts as if it had found so many branches in so many seconds.
_LEAST = 0.15  # No way has less than this share of the best one's weight.


class Yields(RootModel[dict[str, tuple[float, float]]]):
    """Each way has the new branches of its latest cells, and their seconds."""

    root: dict[str, tuple[float, float]] = {}

    def add(self, way: str, branches: int, seconds: float) -> None:
        found, spent = self.root.get(way, _FIRST)
        self.root[way] = found * _KEPT + branches, spent * _KEPT + seconds

    def draw(self, ways: Sequence[str], rng: random.Random) -> str:
        rates = [found / spent for found, spent in (self.root.get(way, _FIRST) for way in ways)]
        return rng.choices(ways, [max(rate, _LEAST * max(rates)) for rate in rates])[0]
