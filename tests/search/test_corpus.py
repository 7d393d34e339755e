from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_target import FILE, TEXT, source_in

from ascendsim import AscendsimError
from ascendsim.checks.start import StartRefused
from ascendsim.findings import Finding
from ascendsim.search.corpus import Code, Corpus

NAMES = st.lists(st.sampled_from(["a=1", "b=1", "c=1", "d=1"]), min_size=1, unique=True).map(" ".join)
RUNS = st.dictionaries(NAMES, st.sets(st.integers(0, 40)))


def corpus_of(runs):
    corpus = Corpus()
    for name, keys in runs.items():
        corpus.add(name, 1.0, keys, serves=True)
    return corpus


@given(RUNS)
def test_shrinking_and_saving_lose_no_branch(tmp_path, runs):
    corpus = corpus_of(runs)
    corpus.shrink()
    corpus.save(tmp_path / "corpus.json")
    loaded = Corpus.load(tmp_path / "corpus.json")
    assert loaded.entries == corpus.entries
    assert loaded.reached == loaded.mask(set().union(*runs.values())) == corpus.reached
    assert all(entry.reached == loaded.mask(runs[name]) for name, entry in loaded.entries.items())


def test_a_cell_stays_only_if_no_simpler_one_has_its_branches():
    corpus = corpus_of({"a=1 b=1": {1, 2}, "a=1 c=1": {1, 3}, "a=1": {1}, "b=1": {2}})
    assert corpus.own_branches() == {"a=1": 1, "b=1": 1, "a=1 b=1": 0, "a=1 c=1": 1}
    corpus.shrink(always={"a=1 b=1"})
    assert len(corpus.entries) == 4
    corpus.shrink()
    assert corpus.entries.keys() == {"a=1", "b=1", "a=1 c=1"}


@pytest.mark.parametrize("text", ["", "{}", '{"runs": 1, "entries": {}, "refusals": {}, "keys": "AAAA"}'])
def test_a_damaged_corpus_is_named(write, text):
    with pytest.raises(AscendsimError, match="this is no corpus"):
        Corpus.load(write(text, "corpus.json"))


def test_a_refusal_is_learnt_until_its_function_changes(tmp_path):
    def code(text):
        return Code(SimpleNamespace(vllm=SimpleNamespace(root=tmp_path)), source_in(tmp_path, text))

    corpus, refusal = Corpus(), Finding.at(0, "server", StartRefused("ValueError: no"), f"{FILE}:5", refusal=True)
    for name in ("a=1 b=1", "a=1 c=1"):
        corpus.add_refusal(name, refusal, code(TEXT))
    assert (corpus.is_refused("a=1 b=1"), corpus.is_refused("a=1 e=1")) == (True, False)
    corpus.add_refusal("a=1 d=1", refusal, code(TEXT))
    assert (corpus.is_refused("a=1 e=1"), corpus.is_refused("e=1")) == (True, False)
    corpus.forget_changed_refusals(code(TEXT.replace("size * 2", "size * 3")))
    assert corpus.is_refused("a=1 b=1")
    corpus.forget_changed_refusals(code(TEXT.replace("size += 1", "size += 2")))
    assert not corpus.is_refused("a=1 b=1")


def test_pairs_are_saved_and_their_failures_last_until_the_target_changes(tmp_path):
    corpus, bad, good = Corpus(), {"a": "1", "b": "1"}, {"a": "1", "c": "1"}
    corpus.forget_old_failures(source_in(tmp_path))
    for choice in (bad, bad, good):
        corpus.pairs.add(choice, serves=choice is good)
    corpus.save(tmp_path / "corpus.json")
    loaded = Corpus.load(tmp_path / "corpus.json")
    loaded.forget_old_failures(source_in(tmp_path))
    assert loaded.pairs.is_hopeless(bad)
    loaded.forget_old_failures(source_in(tmp_path, TEXT + "# More."))
    assert (loaded.pairs.is_hopeless(bad), loaded.pairs.untried(good)) == (False, [])
