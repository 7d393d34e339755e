"""This module chooses the next cell of the search. There are several ways to draw one."""

import ast
import functools
import random
from collections import Counter, deque
from collections.abc import Callable, Iterator

from ascendsim.errors import ScenarioError
from ascendsim.matrix.cells import Cell
from ascendsim.search import mutations
from ascendsim.search.branches import Branch, Source, key_of
from ascendsim.search.corpus import Corpus
from ascendsim.search.scenarios import cell_of
from ascendsim.search.switches import Switches
from ascendsim.search.values import Choice, Item, Kinds, completed, name_of, parsed, with_values

_MOST_DRAWS = 1000
_MOST_CALLERS = 5
_CANDIDATES = 30  # Of so many draws, the one with most new pairs runs.
_RECENT = 100
_WORTH_TRIMMING = 5
_OWN_SETTINGS = ("config.", "extra.")  # vllm-ascend declares these, so they turn on most of its code.


class Chooser:
    """A chooser yields cells that have not run. Without guidance, it draws their values at random."""

    def __init__(self, kinds: Kinds, corpus: Corpus, source: Source, seed: int, *, guided: bool) -> None:
        self._kinds, self._corpus, self._source = kinds, corpus, source
        self._switches = Switches(kinds, source, corpus)
        self._rng, self._guided = random.Random(f"{seed}/{corpus.runs}"), guided
        self._chosen = set(corpus.entries)
        self._drawn_by: dict[str, str] = {}  # Each cell that is running has its way.
        self._recent = deque[Choice](maxlen=_RECENT)  # These have served, also if they have added no branch.
        declared = mutations.values_of(kinds, declared=True)
        read = [(kind, name) for kind, name in declared if any(map(source.files_with, kinds[kind][name].names()))]
        self._mutator = mutations.Mutator(kinds, self._rng, [*read, *self._rng.sample(declared, len(read) // 10)])
        alone = (completed(kinds, dict([item])) for item in sorted(self._rng.sample(read, len(read)), key=_rank))
        self._settings = (each for each in alone if each and self._is_first_try(name_of(each)))
        self._singles = (each for each in mutations.singles(kinds) if not each or corpus.pairs.untried(each))

    def note(self, choice: Choice, branches: int, seconds: float, *, serves: bool) -> None:
        """Take a cell that has run, and how many new branches it has reached."""
        if serves:
            self._recent.append(choice)
        if way := self._drawn_by.pop(name_of(choice), None):
            self._corpus.yields.add(way, branches, seconds)

    def around(self, choice: Choice) -> Choice | None:
        """Return a failing cell without one of its values. If each such cell has run, look for a way round its bug."""
        new = (each for each in mutations.around(self._kinds, choice) if name_of(each) not in self._chosen)
        return next((each for each in new if len(each) < len(choice) or self._is_first_try(name_of(each))), None)

    def cells(self, shrunk: Callable[[], Choice | None]) -> Iterator[Cell]:
        """Yield cells until none is left. Those that `shrunk` gives go first."""
        misses = 0
        while misses < _MOST_DRAWS:
            is_plain = (choice := shrunk()) is not None
            if choice is None and self._guided:
                choice = next(self._singles, None)
            if choice is None:
                choice = self._in_a_good_way() if self._guided else self._random()
            misses += 1
            if choice is None or (name := name_of(choice)) in self._chosen:
                continue
            self._chosen.add(name)
            if not self._corpus.is_refused(name, exactly=is_plain) and (cell := _valid(self._kinds, choice)):
                misses = 0
                yield cell

    def _in_a_good_way(self) -> Choice | None:
        ways: dict[str, Callable[[], Choice | None]] = {
            "aim": lambda: self._drawn(self._aimed),
            "pair": lambda: self._drawn(self._paired),
            "mutate": lambda: self._drawn(self._mutated),
            "set": lambda: next(filter(self._has_promise, self._settings), None),
            "trim": self._trimmed,
        }
        way = self._corpus.yields.draw(list(ways), self._rng)
        choice = ways[way]()
        if choice is not None:
            self._drawn_by[name_of(choice)] = way
        return choice

    def _drawn(self, way: Callable[[], Choice | None]) -> Choice | None:
        """Draw in one way, until there is a new cell that may serve."""
        drawn = (way() for _ in range(_CANDIDATES))
        return next((each for each in drawn if each is not None and self._has_promise(each)), None)

    def _has_promise(self, choice: Choice) -> bool:
        """Return whether this cell has not run, and no two of its values are known to fail together."""
        return name_of(choice) not in self._chosen and not self._corpus.pairs.is_hopeless(choice)

    def _is_first_try(self, *attempt: object) -> bool:
        """Note an attempt that each later search would make again. Return whether no search has made it."""
        is_first = key_of(*attempt) not in self._corpus.tried
        self._corpus.tried.add(key_of(*attempt))
        return is_first

    def _trimmed(self) -> Choice | None:
        """Return an entry without one of its values. That entry has most branches which no simpler one has."""
        counts = self._corpus.own_branches()
        names = sorted((name for name in counts if counts[name] >= _WORTH_TRIMMING), key=lambda name: -counts[name])
        choices = (parsed(self._kinds, name) or {} for name in names)
        simpler = (each for choice in choices if len(choice) > 2 for each in mutations.simpler(self._kinds, choice))
        return next((each for each in simpler if self._has_promise(each) and self._is_first_try(name_of(each))), None)

    def _mutated(self) -> Choice | None:
        return self._mutator.mutated(self._entry(), self._entry())

    def _entry(self) -> Choice:
        names = [name for name, each in self._corpus.entries.items() if each.serves and not each.is_test]
        return parsed(self._kinds, self._rng.choice(names or ["usual"])) or {}

    def _paired(self) -> Choice | None:
        """Add a value to a cell that has served. Values should meet for the first time, and both bring much code."""

        def promise(choice: Choice) -> float:
            return sum(min(self._richness.get(item, 0) for item in pair) for pair in pairs.untried(choice))

        pairs = self._corpus.pairs
        parents = [self._entry(), *self._rng.sample(self._recent, min(1, len(self._recent)))]
        drawn = filter(None, map(self._mutator.with_a_value, parents * _CANDIDATES))
        return max((each for each in drawn if not pairs.is_hopeless(each)), key=promise, default=None)

    @functools.cached_property
    def _richness(self) -> dict[Item, float]:
        """Return how many branches the plainest cell of each value has. A branch that several have is shared out."""
        listed = mutations.values_of(self._kinds, declared=False)
        entries = {item: self._corpus.plainest(self._kinds, item) for item in listed}
        usual = self._corpus.entries["usual"].reached if "usual" in self._corpus.entries else 0
        own = {item: entry.reached & ~usual for item, entry in entries.items() if entry and entry.serves}
        shares = Counter(bit for bits in own.values() for bit in _bits_in(bits))
        return {item: sum(1 / shares[bit] for bit in _bits_in(bits)) for item, bits in own.items()}

    def _random(self) -> Choice | None:
        choice: Choice = {}
        for _ in range(self._rng.randint(1, 6)):
            choice = self._mutator.mutated(choice, {}) or choice
        return choice

    def _aimed(self) -> Choice | None:
        """Draw a branch that has not run. Turn on what guards it, in a cell that gets as far as that guard."""
        branch = self._rng.choice(self._all_branches)
        blocked = self._first_unreached(branch)
        for _ in range(_MOST_CALLERS):
            if blocked and not blocked.parent:  # Nothing has called its function.
                callers = self._switches.callers_of(blocked)
                blocked = self._first_unreached(self._rng.choice(callers)) if callers else None
        if not (blocked and blocked.parent) or isinstance(blocked.statements[-1], ast.Raise):
            return None
        mask = self._corpus.mask([blocked.parent.key])
        near = [name for name, each in self._corpus.entries.items() if each.reached & mask and not each.is_test]
        parent = parsed(self._kinds, min(self._rng.choices(near, k=3), key=len)) or {}
        for added in self._switches.for_guard(blocked):
            words = set(name_of(added).split())
            has_missed = any(words.issubset(name.split()) for name in near)  # It came this far, and went the other way.
            if not has_missed and self._is_first_try(blocked.key, added):
                return with_values(self._kinds, parent, added)
        return None

    @functools.cached_property
    def _all_branches(self) -> list[Branch]:
        """Return each branch once for each of its statements, so that a large unreached part is drawn often."""
        return [
            branch for file in self._source.texts for branch in self._source.branches(file) for _ in branch.statements
        ]

    def _first_unreached(self, branch: Branch) -> Branch | None:
        unreached = (each for each in branch.upwards() if not self._corpus.mask([each.key]) & self._corpus.reached)
        return next((each for each in reversed(list(unreached)) if each.statements), None)


def _rank(setting: Item) -> tuple[bool, bool]:
    """Return what orders the declared settings. A switch turns more code on than a number does."""
    kind, value = setting
    return not kind.startswith(_OWN_SETTINGS), value.replace(".", "").isdecimal() and value not in ("0", "1")


def _bits_in(bits: int) -> list[int]:
    return [at for at, digit in enumerate(reversed(f"{bits:b}")) if digit == "1"]


def _valid(kinds: Kinds, choice: Choice) -> Cell | None:
    try:
        return cell_of(kinds, choice)
    except ScenarioError:
        return None
