"""What the gate makes of a change, and which cells it chooses, without a run."""

import pytest
from toy_target import EAGER, FILE, PIPELINE, TEXT, USUAL, reach, source_in

from ascendsim.gate.change import FUNCTION, IMPORTED, LINE, UNTOUCHED, Change, file_change
from ascendsim.gate.planning import Planner
from ascendsim.search.corpus import Corpus
from ascendsim.search.values import Value, kinds_of

OLD = b"""LIMIT = 1
def one(x):
    'Add.'
    if x:
        return x + 1
    return 0
def two():
    return 2
"""


def record(*ran):
    return {"a.py": bytes(2 if line in ran else 0 for line in range(10))}


@pytest.mark.parametrize(
    ("old", "new", "ran", "touched"),
    [
        (b"x + 1", b"x + 2", (4, 5), LINE),
        (b"x + 1", b"x + 2", (4, 6), FUNCTION),
        (b"x + 1", b"x + 2", (8,), UNTOUCHED),
        (b"LIMIT = 1", b"LIMIT = 2", (), IMPORTED),
        (b"def two()", b"def three()", (), IMPORTED),
    ],
)
def test_a_run_touches_a_change_only_where_it_can_be_affected(old, new, ran, touched):
    change = Change({"a.py": file_change(OLD, OLD.replace(old, new))}, ())
    assert change.touched(record(*ran), "base") == touched
    assert change.touched({"b.py": b"\2"}, "base") == UNTOUCHED
    assert change.unreached([record(*ran)]) == ({"a.py": [5]} if b"x" in old and touched != LINE else {})


def test_comments_and_docstrings_are_no_change():
    assert file_change(OLD, b"# More.\n" + OLD.replace(b"Add.", b"Add one.")) is None


def test_the_statements_around_a_cut_have_changed():
    old = b"def step():\n    prepare()\n    wait()\n    launch()\n    sample()\n"
    assert file_change(old, old.replace(b"    wait()\n", b"")).target.lines == {2, 3}


@pytest.fixture
def planner(tmp_path):
    def planner(old, new, entries, titles=(), settings=None):
        """`entries` has the lines and the seconds of each entry of the corpus."""
        base, target = source_in(tmp_path / "base"), source_in(tmp_path / "target", TEXT.replace(old, new))
        corpus = Corpus()
        for name, (lines, seconds) in entries.items():
            corpus.add(name, seconds, base.keys_reached(reach(lines)), serves=True)
        change = Change({FILE: file_change(TEXT.encode(), target.texts[FILE].encode())}, (), titles)
        return Planner(kinds_of({}) | (settings or {}), corpus, change, target, base)

    return planner


def test_the_first_cell_is_the_cheapest_entry_that_reaches_the_change(planner):
    entries = {"usual": (USUAL, 1), "cache=latent": (EAGER, 9), "cache=window": (EAGER, 3), "device=a2": (PIPELINE, 2)}
    assert planner("size += 1", "size += 2", entries).next_cell() == {"cache": "window"}
    assert planner("size * 2", "size * 3", entries).next_cell() == {"device": "a2"}


@pytest.mark.parametrize(
    ("old", "new", "item"),
    [
        pytest.param("size += 1", "size += 2", ("graphs", "eager"), id="in the guard"),
        pytest.param("size = send(size)", "size = send(1)", ("parallel", "pp"), id="in a helper"),
        pytest.param("size * 2", "size * 3", ("parallel", "pp"), id="in a caller"),
    ],
)
def test_the_switch_that_guards_an_unreached_change_is_turned_on(planner, old, new, item):
    planning = planner(old, new, {"usual": (USUAL, 1)})
    assert planning.next_cell() == {}
    planning.learn({}, reach(USUAL), has_served=True, has_touched=True)
    assert planning.next_cell() == dict([item])


def test_one_cell_has_the_values_that_the_titles_name(planner):
    planning = planner("len(batch)", "len(batch) + 1", {}, ("Fix ngram on MRV2",))
    assert planning.next_cell() == {"drafts": "ngram", "runner": "v2"}


def test_a_first_cell_that_does_not_serve_is_next_tried_without_graphs(planner):
    planning = planner("size += 1", "size += 2", {"drafts=ngram": (EAGER, 1)})
    planning.learn(planning.next_cell(), reach(EAGER), has_served=False, has_touched=True)
    assert planning.next_cell() == {"drafts": "ngram", "graphs": "eager"}


def test_mutations_go_on_after_the_change_is_reached_and_never_repeat(planner):
    planning = planner("size += 1", "size += 2", {"graphs=eager": (EAGER, 1)})
    planning.learn(planning.next_cell(), reach(EAGER), has_served=True, has_touched=True)
    cells = [planning.next_cell() for _ in range(20)]
    assert len(set(map(repr, cells))) == 20
    assert sum(each.get("graphs") == "eager" for each in cells) > 10


def test_upstreams_tests_are_taken_if_they_reach_the_change_in_time(planner):
    entries = {"t.py::near": (EAGER, 20), "t.py::dear": (EAGER, 40), "t.py::far": (USUAL, 1)}
    planning = planner("size += 1", "size += 2", entries)
    assert (planning.tests(100), planning.tests(10)) == (["t.py::near"], [])


def test_a_value_with_which_nothing_serves_is_given_up(planner):
    planning = planner("size += 1", "size += 2", {"drafts=ngram": (EAGER, 1)})
    cells = []
    for _ in range(30):
        cells.append(choice := planning.next_cell())
        planning.learn(choice, reach(EAGER), has_served=choice.get("drafts") != "ngram", has_touched=True)
    assert 0 < sum(each.get("drafts") == "ngram" for each in cells) <= 6


def test_a_change_that_the_corpus_does_not_know_gets_the_values_that_it_names(planner):
    assert planner("size += 1", "size += 2", {}).next_cell() == {"graphs": "eager"}


def test_an_entry_that_reaches_the_change_and_does_not_serve_is_tried_without_each_value(planner):
    planning = planner("size += 1", "size += 2", {"cache=window drafts=ngram graphs=eager": (EAGER, 1)})
    planning.learn(planning.next_cell(), reach(EAGER), has_served=False, has_touched=True)
    assert [len(planning.next_cell()) for _ in range(3)] == [2, 2, 2]


def after_the_usual_cell(planning):
    planning.learn(planning.next_cell(), reach(USUAL), has_served=True, has_touched=True)
    return planning.next_cell()


def test_an_unreached_statement_gets_all_the_values_of_which_its_conditions_speak(planner):
    guarded = "if batch.mtp_buffer is not None and config.use_mla and not config.has_lora:\n        size += 2"
    planning = planner("if config.enforce_eager:\n        size += 1", guarded, {"usual": (USUAL, 1)})
    assert after_the_usual_cell(planning) == {"cache": "latent", "drafts": "mtp"}


@pytest.mark.parametrize(("name", "is_tried"), [("tidy_config", True), ("wants_pipeline", False)])
def test_a_setting_gets_a_cell_if_the_base_does_not_know_it(planner, name, is_tried):
    kind = f"config.{name}.level"
    settings = {kind: {"usual": Value(), "2": Value(is_declared=True)}}
    planning = planner("len(batch)", f"len(batch) + config.{name}", {"usual": (USUAL, 1)}, settings=settings)
    assert (after_the_usual_cell(planning) == {kind: "2"}) == is_tried
