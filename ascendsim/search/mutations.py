"""This module makes a new cell from one or two that have run."""

import random
from collections.abc import Iterator, Sequence

from ascendsim.search.values import SEEDED, Choice, Item, Kinds, completed, with_values

_MOST_VALUES = 7


def singles(kinds: Kinds) -> Iterator[Choice]:
    """Yield the usual cell, and a cell for each listed value with only what that needs."""
    yield {}
    for item in values_of(kinds, declared=False):
        if choice := completed(kinds, dict([item])):
            yield choice


def values_of(kinds: Kinds, *, declared: bool) -> list[Item]:
    """Return the values other than the usual ones: those that the target declares, or those that we list."""
    every = ((kind, name, value) for kind, values in kinds.items() for name, value in list(values.items())[1:])
    return [(kind, name) for kind, name, value in every if value.is_declared == declared]


def simpler(kinds: Kinds, choice: Choice) -> Iterator[Choice]:
    """Yield the choice without each of its values in turn."""
    for dropped in reversed(list(choice)):
        rest = {kind: name for kind, name in choice.items() if kind != dropped}
        if (whole := completed(kinds, rest, fixed=[dropped])) is not None:
            yield whole


def around(kinds: Kinds, choice: Choice) -> Iterator[Choice]:
    """Yield the ways round a choice's failure: without one of its values, or with a feature turned off."""
    yield from simpler(kinds, choice)
    for kind, name in values_of(kinds, declared=False):
        if kinds[kind][name].turns_off and kind not in choice and (whole := with_values(kinds, choice, {kind: name})):
            yield whole


class Mutator:
    """A mutator adds a value, draws other requests and faults, drops a value, or crosses two cells."""

    def __init__(self, kinds: Kinds, rng: random.Random, settings: Sequence[Item]) -> None:
        """`settings` are those of the declared values that are worth trying."""
        self._kinds, self._rng, self._settings = kinds, rng, settings
        self._listed = values_of(kinds, declared=False)

    def mutated(self, parent: Choice, other: Choice) -> Choice | None:
        rng = self._rng
        way = rng.choice(("value", "value", "setting", "traffic", "cross", "drop"))
        if way == "drop" or len(parent) >= _MOST_VALUES:
            return rng.choice(list(simpler(self._kinds, parent)) or [parent])
        if way == "traffic":
            plain = {kind: name for kind, name in parent.items() if kind not in SEEDED}
            return with_values(self._kinds, plain, {"traffic": str(rng.randrange(10**4))})
        if way == "cross":
            return with_values(self._kinds, parent, other)
        if way == "setting" and self._settings:
            return with_values(self._kinds, parent, dict([rng.choice(self._settings)]))
        kind = rng.choice(list(dict(self._listed)))
        return with_values(self._kinds, parent, dict([rng.choice([each for each in self._listed if each[0] == kind])]))

    def with_a_value(self, parent: Choice) -> Choice | None:
        """Return some of the parent's listed values, and one more."""
        listed = [item for item in parent.items() if item in self._listed]
        kept = self._rng.sample(listed, min(len(listed), _MOST_VALUES - 2))
        return with_values(self._kinds, dict(kept), dict([self._rng.choice(self._listed)]))
