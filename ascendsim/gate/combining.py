"""A bug often needs values that its lines do not name. These cells keep what leads to a change, and vary the rest."""

import random
from collections.abc import Sequence

from ascendsim.search import mutations
from ascendsim.search.corpus import Corpus
from ascendsim.search.pairs import Pairs
from ascendsim.search.values import SEEDED, Choice, Item, Kinds, completed, name_of, parsed

_MOST_VALUES = 6
_CANDIDATES = 12
_STEERING = 4  # A kind on which the changed files branch is drawn so much sooner than another.
_WITH_TRAFFIC = 3  # One of so many cells gets drawn requests and faults.
_FEW_BRANCHES = 10  # A variable imports the targets again, so it must change more than so many.
_DEAR = 3  # A value that makes a cell so many times as slow is added only if the change names it.


class Combiner:
    """A combiner fills a cell with the values that a change names, and then with others that have not met yet."""

    def __init__(self, kinds: Kinds, corpus: Corpus, hints: Sequence[Item], in_files: int, rng: random.Random) -> None:
        """`in_files` has the bits of the branches in the changed files."""
        self._kinds, self._corpus, self._hints, self._rng = kinds, corpus, hints, rng
        self._others = [each for each in mutations.values_of(kinds, declared=False) if self._is_cheap(each)]
        cells = [(parsed(kinds, name) or {}, each.reached) for name, each in corpus.entries.items() if not each.is_test]
        self._weights = {kind: _STEERING if _steers(kind, cells) & in_files else 1 for kind in dict(self._others)}
        self._met, self._count = Pairs(), 0

    def note(self, choice: Choice) -> None:
        """Take a cell that has served, and has run changed code."""
        self._met.add(choice, serves=True)

    def combined(self, reaching: Sequence[Choice], missing: Sequence[Choice]) -> Choice:
        """Return a cell that should reach a branch. Of the cells that have served, some reach it and some miss it."""
        needed = set.intersection(*(set(each) for each in reaching)).difference(SEEDED)
        harmless = {item for each in reaching for item in each.items()}
        leading = [{kind: each[kind] for kind in each if kind in needed} for each in reaching]
        comparable = (each for each in missing if {kind: each.get(kind) for kind in needed} in leading)
        diverting = {item for each in comparable if len(own := set(each.items()) - harmless) == 1 for item in own}
        drawn = (self._filled(self._rng.choice(leading), diverting) for _ in range(_CANDIDATES))
        choice = max(drawn, key=self._novelty)
        self._count += 1
        return choice if self._count % _WITH_TRAFFIC else {**choice, "traffic": str(self._rng.randrange(10**4))}

    def _filled(self, choice: Choice, diverting: set[Item]) -> Choice:
        hints = sorted(self._hints, key=lambda item: (1 + self._hints.index(item)) * self._rng.random())
        for item in hints:
            if item not in diverting and self._rng.random() < 0.75:
                choice = self._with(choice, item) or choice
        named = choice  # These may fail together just because of the change.
        others = list(dict(self._rng.sample(self._others, len(self._others))).items())  # Each kind has one chance.
        for item in sorted(others, key=lambda item: self._rng.expovariate(self._weights[item[0]])):
            larger = None if item in diverting else self._with(choice, item)
            fits = larger and len(larger) <= _MOST_VALUES  # Otherwise the values that need most others would win.
            if larger and fits and not self._corpus.pairs.is_hopeless(larger, but=named):
                choice = larger
        return choice

    def _with(self, choice: Choice, item: Item) -> Choice | None:
        if item[0] in choice or len(choice) >= _MOST_VALUES:
            return None
        larger = completed(self._kinds, {**choice, item[0]: item[1]})
        return None if larger is None or self._corpus.is_refused(name_of(larger)) else larger

    def _novelty(self, choice: Choice) -> tuple[int, int]:
        hinted = dict(item for item in choice.items() if item in self._hints)
        return len(self._met.untried(hinted)), len(self._met.untried(choice))

    def _is_cheap(self, item: Item) -> bool:
        """Return whether a value serves, and quickly. Another device would import everything again."""
        choice = completed(self._kinds, dict([item])) or {}
        values = [self._kinds[kind][name] for kind, name in choice.items()]
        if any(each.device or each.frontend for each in values):
            return False
        entry, usual = self._corpus.plainest(self._kinds, item), self._corpus.entries.get("usual")
        if not (entry and usual and entry.serves and entry.seconds < _DEAR * usual.seconds):
            return False
        return not any(each.env for each in values) or (entry.reached ^ usual.reached).bit_count() > _FEW_BRANCHES


def _steers(kind: str, cells: Sequence[tuple[Choice, int]]) -> int:
    """Return the bits of the branches that these cells reach only with a value of this kind."""
    with_it = without = 0
    for choice, reached in cells:
        if kind in choice:
            with_it |= reached
        else:
            without |= reached
    return with_it & ~without
