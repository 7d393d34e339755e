"""A change speaks of values: in its titles, its paths, and the names in its code. This module reads them."""

import ast
import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ascendsim.gate.change import Change
from ascendsim.search import mutations
from ascendsim.search.branches import Branch, Source
from ascendsim.search.switches import Switches, names_in, parts_of
from ascendsim.search.values import Choice, Item, Kinds, completed, with_values

_MOST_ALTERNATIVES = 3


class Hints:
    """`titled` has the values that the titles name. `new` has the settings that only the target's source knows."""

    def __init__(self, kinds: Kinds, change: Change, base: Source) -> None:
        self._kinds, self._listed = kinds, mutations.values_of(kinds, declared=False)
        self._spoken_of = functools.cache(self._read)
        titles = "\n".join(change.titles)
        self.titled = self._spoken_of(f"{titles}\n{re.sub('[- ]', '_', titles)}")
        words = set(re.findall(r"\w+", "\n".join(each.text for each in change.files.values())))
        self.new = [
            (kind, name)
            for kind, name in mutations.values_of(kinds, declared=True)
            if not all(map(base.files_with, words.intersection(kind.replace("-", "_").split(".")[1:])))
        ]

    def of_the_change(self, branches: Sequence[tuple[Branch, Switches]], files: Iterable[str]) -> list[Item]:
        """Return all the values of which a change speaks. Those that say most come first."""
        in_code, words = [], set[str]()
        for branch, switches in branches:
            nodes = [*branch.statements, *(each.guard for each in branch.upwards())]
            names = [*branch.function.split("."), *(name for node in nodes for name in names_in(node))]
            in_code += switches.named(names, hops=0)
            words.update(names)
        in_code = [item for item in in_code if not item[1].isdecimal() or item in self._listed]  # A size is a guess.
        places = dict.fromkeys([*(branch.function for branch, _ in branches), *files])
        spoken_of = (item for each in (places, sorted(words)) for item in self._spoken_of("\n".join(each)))
        return list(dict.fromkeys([*self.titled, *self.new, *in_code, *spoken_of]))

    def cells_for(self, branch: Branch) -> Iterator[Choice]:
        """Yield plain cells with the values that a branch's file, function and guards name, the likeliest first."""
        guards = (each for each in branch.upwards() if each.way in ("true", "false"))
        parts = (part for each in guards for part in parts_of(each.guard, holds=each.way == "true"))
        names = (name for test, holds in parts if holds or isinstance(test, ast.Compare) for name in names_in(test))
        own = self._spoken_of("\n".join([branch.file, branch.function, *names]))
        yield self.together([*own, *self.titled])
        yield self.together(own)
        yield from (self.together([item, *own]) for item in own[1 : 1 + _MOST_ALTERNATIVES])

    def together(self, items: Sequence[Item], choice: Choice | None = None) -> Choice:
        """Return a cell with as many of these values as go together. The earlier ones win."""
        kept: dict[str, str] = {}
        for kind, name in items:
            if kind not in kept and completed(self._kinds, kept | {kind: name}) is not None:
                kept[kind] = name
        return with_values(self._kinds, choice or {}, kept) or {}

    def _read(self, text: str) -> list[Item]:
        """Return the values of which a text speaks. A word that stands for few values says more, so those go first."""
        patterns = {item: words for item in self._listed if (words := self._kinds[item[0]][item[1]].words)}
        found = {item: {each[0].lower() for each in re.finditer(words, text, re.I)} for item, words in patterns.items()}
        counts = Counter(word for words in found.values() for word in words)
        return sorted(filter(found.get, found), key=lambda item: min(counts[word] for word in found[item]))
