"""There are several ways to draw a cell. Those that have lately found most for their time get most of the time."""

import random
from collections.abc import Sequence

from pydantic import RootModel

_KEPT = 0.98  # Each further cell of a way leaves so much weight to its earlier ones.
_FIRST = 10.0, 10.0, 3.0  # A way that has not run counts as if it had found so many branches, in such a time and cells.
_LEAST = 0.15  # No way has less than this share of the best one's time.


class Yields(RootModel[dict[str, tuple[float, float, float]]]):
    """Each way has the new branches of its latest cells, their seconds, and their number."""

    root: dict[str, tuple[float, float, float]] = {}

    def add(self, way: str, branches: int, seconds: float) -> None:
        found, spent, cells = self.root.get(way, _FIRST)
        self.root[way] = found * _KEPT + branches, spent * _KEPT + seconds, cells * _KEPT + 1

    def draw(self, ways: Sequence[str], rng: random.Random) -> str:
        """Return the next way. One with quick cells is drawn more often, so that it gets its share of the time."""
        known = [self.root.get(way, _FIRST) for way in ways]
        least = _LEAST * max(found / spent for found, spent, _ in known)
        return rng.choices(ways, [max(found / spent, least) * cells / spent for found, spent, cells in known])[0]
