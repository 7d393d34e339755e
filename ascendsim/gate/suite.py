"""The suite is the gate's list of cells. For each two values that go together, some cell has both.

If the target refuses to start a cell, that cell's other values were not tested. So each cell has only a few values
that differ from the usual ones.
"""

import itertools
from collections.abc import Iterator, Set

from ascendsim.gate.values import Choice, Kinds, all_names, completed, name_of, usual_name

Item = tuple[str, str]  # This is a kind, and a value or a family of values.
Pair = tuple[Item, Item]
_MOST_VALUES = 4
_MOST_WITH_A_CONNECTOR = 6
_STATEFUL_KINDS = {"connector", "drafts", "scheduler", "runner"}  # These keep state between steps.
FAULT_SEEDS = ("1", "2")


def suite(kinds: Kinds) -> dict[str, Choice]:
    """Return the cells by name: the usual one, each value alone, cells for the other pairs, and cells with faults."""
    plain: list[Choice] = [{}]
    for kind, name in _unusual_values(kinds):
        if choice := completed(kinds, {kind: name}):
            plain.append(choice)
    # A fault can only spoil what keeps state between steps.
    stateful = [each for each in plain if not each or each.keys() & _STATEFUL_KINDS]
    faulty = [{**each, "faults": seed} for each in stateful for seed in FAULT_SEEDS]
    return {name_of(each): each for each in (*plain, *_covering(kinds, plain), *faulty)}


def _unusual_values(kinds: Kinds) -> Iterator[tuple[str, str]]:
    """Yield the kind and the name of every value, except the usual value of each kind."""
    for kind, values in kinds.items():
        for name in list(values)[1:]:
            yield kind, name


def _item(kinds: Kinds, kind: str, name: str) -> Item:
    """Return what a value counts as in a pair. All the values of one family count as the same."""
    return kind, kinds[kind][name].family or name


def pairs_in(kinds: Kinds, choice: Choice) -> set[Pair]:
    """Return the pairs of values that a cell tests, its usual values included."""
    items = [_item(kinds, kind, name) for kind, name in all_names(kinds, choice).items()]
    return set(itertools.combinations(items, 2))


def possible_pairs(kinds: Kinds) -> dict[Pair, Choice]:
    """Return each pair of values that go together, with the smallest choice that has it."""
    found: dict[Pair, Choice] = {}
    for one, other in itertools.combinations(kinds, 2):
        for turn, (other_name, one_name) in enumerate(itertools.product(kinds[other], kinds[one])):
            given = {other: other_name, one: one_name}
            usual = [kind for kind, name in given.items() if name == usual_name(kinds, kind)]
            unusual = {kind: name for kind, name in given.items() if kind not in usual}
            choice = completed(kinds, unusual, fixed=usual)
            pair = _item(kinds, one, one_name), _item(kinds, other, other_name)
            # The values of a family share their pairs. Every third one takes over, so that each gets some cells.
            if choice is not None and (pair not in found or turn % 3 == 0):
                found[pair] = choice
    return found


def _covering(kinds: Kinds, given: list[Choice]) -> Iterator[Choice]:
    """Yield more cells, until each pair is in one of them or in a given one.

    The cells without a connector come first, because they cost least.
    """
    smallest = possible_pairs(kinds)
    missing = dict.fromkeys(sorted(smallest, key=lambda pair: "connector" in smallest[pair]))

    def cover(choice: Choice) -> None:
        for pair in pairs_in(kinds, choice):
            missing.pop(pair, None)

    for choice in given:
        cover(choice)
    while missing:
        pair = next(iter(missing))
        choice = _widened(kinds, smallest[pair], pair, missing.keys())
        cover(choice)
        yield choice


def _widened(kinds: Kinds, choice: Choice, kept: Pair, missing: Set[Pair]) -> Choice:
    """Add values to a choice, one at a time, while that covers more of the missing pairs. The pair `kept` stays."""
    most = _MOST_WITH_A_CONNECTOR if "connector" in choice else _MOST_VALUES

    def gain(choice: Choice) -> int:
        return len(missing & pairs_in(kinds, choice))

    while True:
        candidates = []
        for kind, name in _unusual_values(kinds):
            if kind == "connector" or kind in choice:
                continue
            wider = completed(kinds, {**choice, kind: name})
            if wider and len(wider) <= most and kept in pairs_in(kinds, wider):
                candidates.append(wider)
        best = max(candidates, key=gain, default=None)
        if best is None or gain(best) <= gain(choice):
            return choice
        choice = best


def simpler(kinds: Kinds, choice: Choice) -> Iterator[Choice]:
    """Yield the choice without graphs, and without each of its values in turn."""
    if "faults" in choice:
        return
    if "graphs" not in choice and (eager := completed(kinds, {**choice, "graphs": "eager"})):
        yield eager
    if len(choice) > 1:
        for dropped in choice:
            rest = {kind: name for kind, name in choice.items() if kind != dropped}
            if whole := completed(kinds, rest, fixed=[dropped]):
                yield whole
