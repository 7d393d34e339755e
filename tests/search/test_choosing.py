"""These tests let the search choose cells for a toy target, and run none of them."""

import itertools
import random
from collections import Counter

from toy_target import TEXT, source_in

from ascendsim.search.choosing import Chooser
from ascendsim.search.corpus import FILE, Corpus
from ascendsim.search.mutations import singles
from ascendsim.search.values import kinds_of
from ascendsim.search.yields import Yields


def chosen(corpus, source):
    cells = Chooser(kinds_of({}), corpus, source, 0, guided=True).cells(lambda: None)
    return {cell.name for cell in itertools.islice(cells, 30)}


def test_a_later_search_trims_no_entry_again_until_the_target_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(Yields, "draw", lambda *arguments: "trim")
    source, corpus = source_in(tmp_path), Corpus()
    corpus.forget_old_failures(source)
    corpus.add("usual", 1.0, [branch.key for file in source.texts for branch in source.branches(file)], serves=True)
    corpus.add("cache=latent drafts=mtp graphs=full", 1.0, range(9), serves=True)
    for choice in singles(kinds_of({})):
        corpus.pairs.add(choice, serves=True)
    trimmed = "cache=latent drafts=mtp"
    assert trimmed in chosen(corpus, source)
    corpus.save(tmp_path / FILE)
    assert trimmed not in chosen(Corpus.load(tmp_path / FILE), source)
    corpus.forget_old_failures(source_in(tmp_path, TEXT + "\n"))
    assert trimmed in chosen(corpus, source)


def test_a_failing_cell_is_first_shrunk_and_then_tried_without_each_feature(tmp_path):
    chooser = Chooser(kinds_of({}), Corpus(), source_in(tmp_path), 0, guided=True)
    cells = chooser.cells(lambda: chooser.around({"cache": "latent", "kv": "events"}))
    assert [cell.name for cell in itertools.islice(cells, 4)] == [
        "cache=latent",
        "kv=events",
        "cache=latent kv=events scheduler=sync",
        "cache=latent kv=events graphs=eager",
    ]


def test_a_way_that_finds_more_is_drawn_more_also_by_a_later_search(tmp_path):
    corpus, rng = Corpus(), random.Random(0)
    for _ in range(20):
        corpus.yields.add("pair", 5, 4.0)
        corpus.yields.add("aim", 0, 4.0)
    corpus.save(tmp_path / FILE)
    yields = Corpus.load(tmp_path / FILE).yields
    drawn = Counter(yields.draw(["aim", "pair"], rng) for _ in range(200))
    assert 0 < drawn["aim"] < drawn["pair"] / 3


def test_ways_that_find_alike_share_the_time_and_not_the_cells():
    yields, rng = Yields(), random.Random(0)
    for _ in range(100):
        yields.add("quick", 1, 1.0)
        yields.add("slow", 5, 5.0)
    drawn = Counter(yields.draw(["quick", "slow"], rng) for _ in range(600))
    assert 4 < drawn["quick"] / drawn["slow"] < 6
