"""These tests let the search choose cells for a toy target, and run none of them."""

import itertools

from toy_target import TEXT, source_in

from ascendsim.search.choosing import Chooser
from ascendsim.search.corpus import FILE, Corpus
from ascendsim.search.mutations import singles
from ascendsim.search.values import kinds_of


def chosen(corpus, source):
    cells = Chooser(kinds_of({}), corpus, source, 0, guided=True).cells(lambda: None)
    return {cell.name for cell in itertools.islice(cells, 10)}


def test_a_later_search_repeats_no_cell_until_the_target_changes(tmp_path):
    source, corpus = source_in(tmp_path), Corpus()
    corpus.forget_old_failures(source)
    corpus.add("usual", 1.0, [branch.key for file in source.texts for branch in source.branches(file)], serves=True)
    for choice in singles(kinds_of({})):
        corpus.pairs.add(choice, serves=True)
    first = chosen(corpus, source)
    corpus.save(tmp_path / FILE)
    assert first.isdisjoint(chosen(Corpus.load(tmp_path / FILE), source))
    corpus.forget_old_failures(source_in(tmp_path, TEXT + "\n"))
    assert chosen(corpus, source) == first
