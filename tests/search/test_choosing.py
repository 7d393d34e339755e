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


def test_a_later_search_trims_no_entry_again_until_the_target_changes(tmp_path):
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
