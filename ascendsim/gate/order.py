"""This module chooses the next cell, so that a short gate spends its time on the change.

A kept run of the base tells exactly what a cell reaches. For the other cells, the words of the change give a first
guess, and each run improves the guess for all cells that share a value with it.
"""

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping

from ascendsim.gate.change import Change
from ascendsim.gate.values import Choice, Kinds, completed, name_of

Item = tuple[str, str]
_IN_PATH, _IN_TEXT, _IN_CONTEXT, _IN_TITLES = 2.0, 1.0, 1.0, 3.0
_NOVELTY, _COMPLEXITY, _REPEAT, _KNOWN = 0.5, 0.8, 0.3, 2.0
_FIRST_HINTS, _MOST_HINTS, _MOST_AIMED_VALUES, _FEW_MENTIONS = 2, 10, 4, 8


def hints_of(kinds: Kinds, change: Change) -> dict[Item, float]:
    """Return how strongly the change's titles, paths, lines and functions point at each value."""
    paths, text = "\n".join(change.files), "\n".join(each.text for each in change.files.values())
    context = "\n".join(each.context for each in change.files.values())
    values = {(kind, name): value for kind in kinds for name, value in kinds[kind].items() if value.words}
    around = {item: _mentions(value.words, context) for item, value in values.items()}
    # A function that mentions everything says little.
    focus = min(1, _FEW_MENTIONS / (1 + sum(each for item, each in around.items() if item[0] != "connector")))
    hints, titles = {}, _titles_of(change)
    for (kind, name), value in values.items():
        weight = _IN_PATH * bool(re.search(value.words, paths, re.I)) + _IN_TEXT * _mentions(value.words, text)
        weight += _IN_TITLES * _mentions(value.words, titles) / max(1, len(change.titles))
        if weight := weight + _IN_CONTEXT * focus * around[kind, name]:
            switches = re.findall(r"=(\w{4,})", name)  # A connector's switches count too.
            hints[kind, name] = weight + sum(each in f"{paths}{text}".lower() for each in switches) / 4
            if value.medium == "handoff" and "/kv_both" in name and "kv_both" not in text:  # Few deploy that role.
                hints[kind, name] /= 2
    return hints


def _titles_of(change: Change) -> str:
    """Return the titles as written, and again as code would spell their words."""
    text = "\n".join(change.titles)
    return f"{text}\n{re.sub('[- ]', '_', text)}"


def named(kinds: Kinds, hints: Mapping[Item, float], change: Change) -> Choice:
    """Return one cell with the values that the titles name, as far as they go together."""
    given: dict[str, str] = {}
    # The cache comes last, because the other values may need a certain one.
    for kind, name in sorted(hints, key=lambda item: (item[0] == "cache", -hints[item])):
        is_named = _mentions(kinds[kind][name].words, _titles_of(change))
        if is_named and kind not in given and completed(kinds, {**given, kind: name}):
            given[kind] = name
    return completed(kinds, given) or {}


def _mentions(words: str, text: str) -> float:
    count = len(re.findall(words, text, re.I))
    return count / (count + 1)


def aimed(kinds: Kinds, hints: Mapping[Item, float]) -> dict[str, Choice]:
    """Return further cells, which combine the values that the change points at."""
    ranked = sorted(hints, key=hints.__getitem__, reverse=True)
    best = [item for kind in kinds for item in [each for each in ranked if each[0] == kind][:3]]
    best = sorted(best, key=hints.__getitem__, reverse=True)[:_MOST_HINTS]
    groups = (group for size in range(2, _MOST_AIMED_VALUES + 1) for group in itertools.combinations(best, size))
    choices = (completed(kinds, dict(group)) for group in groups if len(dict(group)) == len(group))
    return {name_of(choice): choice for choice in choices if choice}


class Order:
    """An order yields cells. After it has run dry, `add` can give it more."""

    def __init__(self, kinds: Kinds, hints: Mapping[Item, float], first: Choice | None = None) -> None:
        self._kinds, self._hints = kinds, hints
        self.waiting: dict[str, Choice] = {}
        self._known: dict[str, float] = {}
        self._taken: dict[Item, int] = defaultdict(int)
        strongest = (item for item in sorted(hints, key=hints.__getitem__)[-_FIRST_HINTS:] if hints[item] >= _IN_PATH)
        self._first = [name_of(choice) for item in strongest if (choice := completed(kinds, dict([item])))]
        self._first += [name_of(first)] if first else []
        self._pairs: set[tuple[Item, Item]] = set()
        self._touches: dict[Item | None, list[float]] = defaultdict(list)

    def add(self, name: str, choice: Choice, touched: float | None) -> None:
        self.waiting[name] = choice
        self._known |= {} if touched is None else {name: touched}

    def replace(self, name: str, other: str) -> None:
        """Give the other cell the place of this one, if that was among the first."""
        self._first += [other] if name in self._first else []

    def learn(self, choice: Choice, touched: float) -> None:
        for item in (None, *map(self._family, choice.items())):
            self._touches[item].append(touched)

    def __iter__(self) -> Iterator[Choice]:
        return self

    def __next__(self) -> Choice:
        if not self.waiting:
            raise StopIteration
        plainest = self.waiting.keys() & self._first  # A failure is easiest to understand in these.
        choice = self.waiting.pop(max(sorted(plainest) or self.waiting, key=self._score))
        for item in choice.items():
            self._taken[self._family(item)] += 1
        self._pairs.update(itertools.combinations(sorted(choice.items()), 2))
        return choice

    def _family(self, item: Item) -> Item:
        value = self._kinds.get(item[0], {}).get(item[1])
        return item[0], (value and value.family) or item[1]

    def _score(self, name: str) -> float:
        usual, score = statistics.fmean(self._touches[None] or [0]), 0.0
        for item in self.waiting[name].items():
            taken, touches = self._taken[self._family(item)], self._touches[self._family(item)]
            score += self._hints.get(item, 0) / (1 + taken / 8) + _NOVELTY / (1 + taken) - _COMPLEXITY
            score += sum(each - usual for each in touches) / (len(touches) + 2)
        score -= _REPEAT * len(self._pairs.intersection(itertools.combinations(sorted(self.waiting[name].items()), 2)))
        return score + (_KNOWN * (self._known[name] - usual) if name in self._known else 0)
