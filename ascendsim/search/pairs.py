"""Most bugs need two or three values at once. This module remembers how each pair of values has fared."""

import functools
import itertools
from collections.abc import Iterator, Mapping

from ascendsim.search.branches import key_of
from ascendsim.search.values import SEEDED, Choice, Item

_SERVED = 0
_HOPELESS = 2  # A pair may be in a failing cell by chance, but seldom so often.
_HOPELESS_ALONE = 6  # A value may need others that it has not met yet.


def _pairs(choice: Choice) -> Iterator[tuple[Item, Item]]:
    """Yield each pair of a cell's values. A value also makes a pair with itself."""
    items = sorted(item for item in choice.items() if item[0] not in SEEDED)
    return itertools.combinations_with_replacement(items, 2)


def _keys(choice: Choice) -> set[int]:
    return {_key(*pair) for pair in _pairs(choice)}


@functools.cache
def _key(one: Item, other: Item) -> int:
    return key_of(one, other)


class Pairs:
    """`failures` counts the cells that have failed with each pair. It is 0 once one has served."""

    def __init__(self, failures: Mapping[int, int] | None = None) -> None:
        self.failures = dict(failures or {})

    def add(self, choice: Choice, *, serves: bool) -> None:
        """Take a cell's result. A failure blames no pair if a drawn fault or a hopeless pair may explain it."""
        if serves:
            self.failures |= dict.fromkeys(_keys(choice), _SERVED)
        elif choice.keys().isdisjoint(SEEDED) and not self.is_hopeless(choice):
            for key in _keys(choice):
                if (count := self.failures.get(key)) != _SERVED:
                    self.failures[key] = (count or 0) + 1

    def is_hopeless(self, choice: Choice, but: Choice | None = None) -> bool:
        """Return whether two of a cell's values have never served together, in several tries. `but` is excused."""
        alone = {_key(item, item) for item in choice.items()}
        keys = _keys(choice) - _keys(but or {})
        return any(self.failures.get(key, 0) >= (_HOPELESS_ALONE if key in alone else _HOPELESS) for key in keys)

    def untried(self, choice: Choice) -> list[tuple[Item, Item]]:
        return [pair for pair in _pairs(choice) if _key(*pair) not in self.failures]

    def forget_failures(self) -> None:
        self.failures = {key: count for key, count in self.failures.items() if count == _SERVED}
