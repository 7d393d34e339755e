"""This module chooses the gate's next cell.

First come the cheapest entries of the corpus that reach the changed branches. Then two kinds of cell take turns.
Some should reach more: they have a new setting, the values of which an unreached branch speaks, or what guards it. The
others vary what is reached: they combine many values, are another entry, or are a mutation.
"""

import functools
import itertools
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ascendsim.gate.change import Change
from ascendsim.gate.combining import Combiner
from ascendsim.gate.hints import Hints
from ascendsim.search import mutations
from ascendsim.search.branches import Branch, Reach, Source, key_of
from ascendsim.search.corpus import Corpus, Entry
from ascendsim.search.pairs import Pairs
from ascendsim.search.switches import Switches
from ascendsim.search.values import Choice, Item, Kinds, completed, name_of, parsed, with_values

_MOST_AIMS = 4  # So many cells try to turn one guard.
_MOST_RETRIES = 2
_MOST_PAIRED = 8
_FIRST_GUESS = 16  # A statement has so many votes for its first guess, and half as many for each next one.
_MOST_DRAWS = 200


@dataclass(eq=False)
class Goal:
    """A goal is a branch with a changed statement, on either side.

    `lead` is the bit of the nearest thing that the corpus knows.
    """

    branch: Branch
    switches: Switches
    lead: int
    is_reached: bool = False


@dataclass
class _Run:
    """This is a cell that has run changed code, with the keys of the changed files' branches that it has reached."""

    choice: Choice
    keys: set[int] = field(default_factory=set)


class Planner:
    """A planner yields cells, and learns from each result. It may have more cells after it has run dry."""

    def __init__(self, kinds: Kinds, corpus: Corpus, change: Change, target: Source, base: Source) -> None:
        self._kinds, self._corpus, self._source = kinds, corpus, target
        self.goals = [*self._goals(change, target, "target"), *self._goals(change, base, "base")]
        every = {name: parsed(kinds, name) for name, each in corpus.entries.items() if not each.is_test}
        self._cells = {name: choice for name, choice in every.items() if choice is not None}
        self._tried: set[str] = set()
        self._pairs = Pairs()  # These are of the gate's own runs.
        self._spent = 0  # A cell has been chosen for each of these leads.
        self._runs: list[_Run] = []
        self._waiting: list[Choice] = []
        self._simpler: list[Choice] = []
        self._seen_values, self._aims = Counter[Item](), Counter[int]()
        self._seen_bits, self._retries = 0, _MOST_RETRIES
        self._near = self._bits_near(change, target, base)
        self._rng = random.Random(repr(sorted(change.files)))
        self._hints = Hints(kinds, change, base)
        self._hinted = self._hints.of_the_change([(goal.branch, goal.switches) for goal in self.goals], change.files)
        self._named = functools.cache(lambda goal: list(self._hints.cells_for(goal.branch)))
        self._mutator = mutations.Mutator(kinds, self._rng, ())
        in_files = corpus.mask(each.key for file in change.files for each in target.branches(file))
        self._combiner = Combiner(kinds, corpus, self._hinted, in_files, self._rng)
        reaching = self._of_a_new_setting, self._of_the_unreached, self._aimed, self._of_the_unreached
        varying = self._combined, self._further_entry, self._combined, self._combined, self._mutated
        self._turns = itertools.cycle([way for each in varying for way in (*reaching, each)])

    def _goals(self, change: Change, source: Source, side: str) -> Iterator[Goal]:
        switches = Switches(self._kinds, source, self._corpus)
        for file, own in change.files.items():
            lines = getattr(own, side).lines
            for branch in (each for each in source.branches(file) if lines.intersection(each.lines)):
                bits = (self._corpus.mask([key]) & self._corpus.reached for key in switches.leads_to(branch))
                yield Goal(branch, switches, next(filter(None, bits), 0))

    def _bits_near(self, change: Change, *sources: Source) -> int:
        """Return the bits of all branches of the changed functions. Without such a function, its file's count."""
        keys = []
        for file, source in itertools.product(change.files, sources):
            changed = {goal.branch.function for goal in self.goals if goal.branch.file == file}
            keys += [each.key for each in source.branches(file) if each.function in changed or not changed]
        return self._corpus.mask([*keys, *map(key_of, change.files)])

    def tests(self, seconds: float) -> list[str]:
        """Return the cheapest of upstream's tests that reach the changed branches, as far as they fit into the time."""
        keys = [goal.branch.key for goal in self.goals]
        left, chosen = self._corpus.mask(keys), []
        tests = [each for each in self._corpus.entries.values() if each.is_test]
        while best := _best((each for each in tests if each.seconds <= seconds), left):
            chosen.append(best.name)
            left, seconds = left & ~best.reached, seconds - best.seconds
        return chosen

    def every_cell(self) -> dict[str, Choice]:
        return {name_of(each): each for each in mutations.singles(self._kinds)} | self._cells

    def left(self) -> int:
        """Return how many entries that may reach the change have not been chosen."""
        return sum(bool(each.reached & self._near) for each in self._untried())

    def next_cell(self) -> Choice | None:
        first = self._waiting_cell, self._covering, self._of_a_new_connector, self._of_the_titles, self._of_a_hint
        for way in itertools.chain(first, itertools.islice(self._turns, _MOST_DRAWS), [self._untried_single]):
            choice = way()
            if choice is not None and self._is_new(choice):
                self._tried.add(name_of(choice))
                self._seen_values.update(choice.items())
                return choice
        return None

    def learn(self, choice: Choice, reach: Reach, *, has_served: bool, has_touched: bool) -> None:
        """Take a cell's result. `reach` has the records of the changed files."""
        self._pairs.add(choice, serves=has_served)
        if not has_served:  # Its other values were not tested. Often only the capture of graphs has failed.
            self._spent &= ~getattr(self._corpus.entries.get(name_of(choice)), "reached", 0)
            eager = None if "graphs" in choice else with_values(self._kinds, choice, {"graphs": "eager"})
            if eager and has_touched and self._retries:
                self._retries -= 1
                self._waiting.append(eager)
            if has_touched and not self._runs:  # Some value that the change does not need may be in the way.
                self._simpler += mutations.around(self._kinds, choice)
            return
        keys = self._source.keys_reached({name: record for name, record in reach.items() if record})
        for goal in self.goals:
            goal.is_reached |= goal.branch.key in keys
        if has_touched:
            self._runs.append(_Run(choice, keys))
            self._combiner.note(choice)

    def _is_new(self, choice: Choice) -> bool:
        if (name := name_of(choice)) in self._tried or self._pairs.is_hopeless(choice):
            return False
        is_named = all(item in self._hinted for item in choice.items())  # The change may have lifted its refusal.
        return is_named or not self._corpus.is_refused(name, exactly=True)

    def _untried(self) -> Iterator[Entry]:
        return (self._corpus.entries[name] for name in self._cells if name not in self._tried)

    def _waiting_cell(self) -> Choice | None:
        """Return the next try for a cell that has run changed code, and has not served."""
        if self._runs:
            self._simpler.clear()
        self._simpler = sorted(filter(self._is_new, self._simpler), key=len)
        return next((each.pop(0) for each in (self._waiting, self._simpler) if each), None)

    def _covering(self) -> Choice | None:
        leads = sum({goal.lead for goal in self.goals if not goal.is_reached}) & ~self._spent
        best = _best((each for each in self._untried() if each.serves), leads) or _best(self._untried(), leads)
        return self._taken(best)

    def _taken(self, entry: Entry | None) -> Choice | None:
        if entry is None:
            return None
        self._spent |= entry.reached
        self._seen_bits |= entry.reached
        self._tried -= {entry.name}
        if not self._is_new(choice := self._cells[entry.name]):
            del self._cells[entry.name]
        return choice

    def _of_the_titles(self) -> Choice | None:
        """Return a cell with all the values that the titles name, in the plainest cell that has run changed code."""
        return self._hints.together(self._hints.titled, self._plainest().choice) if self._hints.titled else None

    def _of_a_new_setting(self) -> Choice | None:
        plainest = self._plainest().choice
        cells = (self._hints.together([item], plainest) for item in self._hints.new)
        return next(filter(self._is_new, cells), None)

    def _of_the_unreached(self) -> Choice | None:
        """Return the cell of which most unreached statements speak. A first guess counts more than a later one."""
        votes, cells = Counter[str](), dict[str, Choice]()
        is_new = functools.cache(lambda name: self._is_new(cells[name]))
        for goal in (each for each in self.goals if not each.is_reached):
            for rank, choice in enumerate(self._named(goal)):
                cells[name := name_of(choice)] = choice
                if is_new(name):
                    votes[name] += _FIRST_GUESS * len(goal.branch.statements) >> rank
                    break
        return cells[votes.most_common(1)[0][0]] if votes else None

    def _of_a_hint(self) -> Choice | None:
        """Until some cell has run changed code, try each value that the change names, and each pair of them."""
        if self._runs:
            return None
        sets = itertools.chain(zip(self._hinted), itertools.combinations(self._hinted[:_MOST_PAIRED], 2))
        plain = (completed(self._kinds, dict(items)) for items in sets)
        return next((choice for choice in plain if choice is not None and self._is_new(choice)), None)

    def _of_a_new_connector(self) -> Choice | None:
        """Return a connector that the corpus does not know, if it lies beside changed code that is as unknown."""
        files = [goal.branch.file for goal in self.goals if not (goal.is_reached or goal.lead)]
        for name, value in self._kinds["connector"].items():
            is_beside = value.place and any(file.startswith(value.place.rpartition("/")[0]) for file in files)
            if is_beside and name not in self._cells and self._is_new({"connector": name}):
                return completed(self._kinds, {"connector": name})
        return None

    def _aimed(self) -> Choice | None:
        """Turn on what guards an unreached branch, in the cell that has come nearest to it."""
        blocked = ((goal, self._first_unreached(goal)) for goal in self.goals if not goal.is_reached)
        open_guards = [(goal, branch) for goal, branch in blocked if branch and self._aims[branch.key] < _MOST_AIMS]
        if not open_guards:
            return None
        goal, branch = min(open_guards, key=lambda each: self._aims[each[1].key])
        self._aims[branch.key] += 1
        near = [run.choice for run in self._runs if branch.parent and branch.parent.key in run.keys]
        parents = near or [run.choice for run in self._runs] or [{}]
        for added, parent in itertools.product(goal.switches.for_guard(branch), parents[:2]):
            if (choice := with_values(self._kinds, parent, added)) is not None and self._is_new(choice):
                return choice
        self._aims[branch.key] = _MOST_AIMS
        return None

    def _first_unreached(self, goal: Goal) -> Branch | None:
        """Return the outermost guard on the way to a goal that no run has passed. It may be in a caller."""
        reached = set().union(*(run.keys for run in self._runs))
        unreached = [each for each in goal.branch.upwards() if each.statements and each.key not in reached]
        if unreached and unreached[-1].parent is None:
            callers = (each for caller in goal.switches.callers_of(goal.branch) for each in caller.upwards())
            is_open = (each for each in callers if each.parent and self._aims[each.key] < _MOST_AIMS)
            return next((each for each in is_open if each.key not in reached), None)
        return unreached[-1] if unreached else None

    def _further_entry(self) -> Choice | None:
        """Return an entry that reaches the change. It should add branches near it, or else values of the hints."""
        leads = sum({goal.lead for goal in self.goals}) or self._near

        def promise(entry: Entry) -> tuple[int, int, float]:
            items = self._cells[entry.name].items()
            hinted = sum(item in self._hinted and not self._seen_values[item] for item in items)
            news = sum(1 / (1 + self._seen_values[item]) for item in items) / entry.seconds
            return (entry.reached & self._near & ~self._seen_bits).bit_count(), hinted, news

        reaching = (each for each in self._untried() if each.serves and each.reached & leads)
        return self._taken(max(reaching, key=promise, default=None))

    def _plainest(self) -> _Run:
        """Return the run with the fewest values among those that have reached most of the change."""

        def rank(run: _Run) -> tuple[int, int]:
            return -sum(goal.branch.key in run.keys for goal in self.goals), len(run.choice)

        return min(self._runs, key=rank, default=_Run({}))

    def _combined(self) -> Choice | None:
        """Draw a changed branch, and vary all that its cells do not need."""
        goals = [goal for goal in self.goals if goal.is_reached] or [goal for goal in self.goals if goal.lead]
        goal = self._rng.choice(goals) if goals else None
        lead = goal.lead if goal else self._near
        known = [(self._cells[name], entry) for name in self._cells if (entry := self._corpus.entries[name]).serves]
        has_it = [(choice, bool(entry.reached & lead)) for choice, entry in known]
        if goal and goal.is_reached:
            is_known = lead == self._corpus.mask([goal.branch.key])
            has_it = [*(has_it if is_known else ()), *((run.choice, goal.branch.key in run.keys) for run in self._runs)]
        reaching, missing = ([choice for choice, has in has_it if has == wanted] for wanted in (True, False))
        return self._combiner.combined(reaching or [run.choice for run in self._runs] or [{}], missing)

    def _mutated(self) -> Choice | None:
        if not self._runs:
            return None
        parent, other = self._rng.choices(self._runs, k=2)
        return self._mutator.mutated(parent.choice, other.choice)

    def _untried_single(self) -> Choice | None:
        return next(filter(self._is_new, mutations.singles(self._kinds)), None)


def _best(entries: Iterator[Entry], wanted: int) -> Entry | None:
    """Return the entry that has most of the wanted bits for its time, and for the number of its values."""

    def worth(entry: Entry) -> float:
        return (entry.reached & wanted).bit_count() / entry.seconds / (1 + entry.size)

    return max((each for each in entries if each.reached & wanted), key=worth, default=None)
