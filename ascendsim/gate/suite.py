"""The suite has each pair of values in some cell.

A cell that the target refuses says nothing of its other values, so a cell has only a few values that are not the usual.
"""

import itertools
from collections.abc import Iterator

from ascendsim.gate.values import Choice, Kinds, completed, name_of

Item = tuple[str, str]  # This is a kind, and a value or a family of values.
_MOST_VALUES, _MOST_WITH_A_CONNECTOR = 4, 6
FAULT_SEEDS = ("1", "2")


def suite(kinds: Kinds) -> dict[str, Choice]:
    alone = [completed(kinds, {kind: name}) for kind, values in kinds.items() for name in list(values)[1:]]
    plain: list[Choice] = [{}, *filter(None, alone)]
    # Faults meet what keeps state between steps.
    stateful = [each for each in plain if not each or each.keys() & {"connector", "drafts", "scheduler", "runner"}]
    faulty = [{**each, "faults": seed} for each in stateful for seed in FAULT_SEEDS]
    return {name_of(each): each for each in (*plain, *_covering(kinds, plain), *faulty)}


def pairs_in(kinds: Kinds, choice: Choice) -> set[tuple[Item, Item]]:
    names = {kind: choice.get(kind, next(iter(values))) for kind, values in kinds.items()}
    return set(itertools.combinations(((kind, kinds[kind][name].family or name) for kind, name in names.items()), 2))


def possible_pairs(kinds: Kinds) -> dict[tuple[Item, Item], Choice]:
    """Return each pair of values that go together, with the smallest choice that has it."""
    found: dict[tuple[Item, Item], Choice] = {}
    for one, other in itertools.combinations(kinds, 2):
        for turn, names in enumerate(itertools.product(kinds[other], kinds[one])):
            given = dict(zip((other, one), names, strict=True))
            usual = [kind for kind, name in given.items() if name == next(iter(kinds[kind]))]
            choice = completed(kinds, {kind: name for kind, name in given.items() if kind not in usual}, usual)
            first, second = ((kind, kinds[kind][given[kind]].family or given[kind]) for kind in (one, other))
            if choice is not None and ((first, second) not in found or turn % 3 == 0):  # A family's values take turns.
                found[first, second] = choice
    return found


def _covering(kinds: Kinds, given: list[Choice]) -> Iterator[Choice]:
    """Yield cells until each pair is in one. Those without a connector come first, because they cost least."""
    wanted = possible_pairs(kinds)
    missing = dict.fromkeys(sorted(wanted, key=lambda pair: "connector" in wanted[pair]))
    others = [(kind, name) for kind, values in kinds.items() if kind != "connector" for name in list(values)[1:]]

    def gain(choice: Choice) -> int:
        return len(missing.keys() & pairs_in(kinds, choice))

    for choice in given:
        for pair in pairs_in(kinds, choice):
            missing.pop(pair, None)
    while missing:
        choice = wanted[first := next(iter(missing))]
        most = _MOST_WITH_A_CONNECTOR if "connector" in choice else _MOST_VALUES
        while True:
            wider = (completed(kinds, {**choice, kind: name}) for kind, name in others if kind not in choice)
            fitting = [each for each in wider if each and len(each) <= most and first in pairs_in(kinds, each)]
            if not fitting or gain(best := max(fitting, key=gain)) <= gain(choice):
                break
            choice = best
        for pair in pairs_in(kinds, choice):
            missing.pop(pair, None)
        yield choice


def simpler(kinds: Kinds, choice: Choice) -> Iterator[Choice]:
    """Yield the choice without graphs, and without each of its values in turn."""
    if not choice.keys() & {"graphs", "faults"} and (eager := completed(kinds, {**choice, "graphs": "eager"})):
        yield eager
    for dropped in choice if len(choice) > 1 and "faults" not in choice else ():
        rest = completed(kinds, {kind: name for kind, name in choice.items() if kind != dropped}, [dropped])
        if rest:
            yield rest
