from ascendsim.search.pairs import Pairs

CELL = {"a": "1", "b": "1"}


def failed(*choices):
    pairs = Pairs()
    for choice in choices:
        pairs.add(choice, serves=False)
    return pairs


def test_a_pair_is_hopeless_once_it_has_failed_in_two_companies():
    assert not failed(CELL | {"c": "1"}).is_hopeless(CELL)
    pairs = failed(CELL | {"c": "1"}, CELL | {"d": "1"})
    assert pairs.is_hopeless(CELL | {"e": "1"})
    assert not pairs.is_hopeless(CELL | {"e": "1"}, but=CELL)
    assert not pairs.is_hopeless({"a": "1", "c": "1"})


def test_a_pair_that_has_served_is_never_blamed():
    pairs = Pairs()
    pairs.add(CELL, serves=True)
    for value in "123":
        pairs.add(CELL | {"c": value}, serves=False)
    assert not pairs.is_hopeless(CELL)


def test_an_explained_failure_blames_no_other_pair():
    pairs = failed(CELL, CELL, CELL | {"c": "1"}, CELL | {"c": "1"})
    assert (("a", "1"), ("c", "1")) in pairs.untried({"a": "1", "c": "1"})


def test_a_value_that_fails_with_every_other_is_given_up():
    others = [{"a": "1", "b": str(number)} for number in range(6)]
    assert not failed(*others[:5]).is_hopeless({"a": "1"})
    assert failed(*others).is_hopeless({"a": "1", "z": "1"})


def test_seeds_make_no_pairs():
    pairs = Pairs()
    pairs.add(CELL, serves=True)
    assert not pairs.untried(CELL | {"traffic": "7"})


def test_a_failure_under_drawn_faults_blames_no_pair():
    assert not failed(CELL | {"faults": "1"}, CELL | {"traffic": "2"}).is_hopeless(CELL)
