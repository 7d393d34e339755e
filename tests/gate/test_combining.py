import random

from ascendsim.gate.combining import Combiner
from ascendsim.search import mutations
from ascendsim.search.corpus import Corpus
from ascendsim.search.values import kinds_of, name_of

KINDS = kinds_of({})


def cells(reaching, missing=(), hints=(), hopeless=(), steering=None, count=12, seed=0):
    """Return some cells in a row. In their corpus, each value serves alone."""
    corpus = Corpus()
    for choice in mutations.singles(KINDS):
        corpus.add(name_of(choice), 1, [0] * (steering in choice), serves=True)
    for choice in [*hopeless, *hopeless]:
        corpus.pairs.add(choice, serves=False)
    combiner, made = Combiner(KINDS, corpus, hints, corpus.mask([0]), random.Random(seed)), []
    for _ in range(count):
        made.append(combiner.combined(reaching, missing))
        combiner.note(made[-1])
    return made


def values(kind, made):
    return {each.get(kind) for each in made}


def test_what_leads_to_the_change_stays_and_the_rest_varies():
    made = cells([{"cache": "latent", "drafts": "mtp"}, {"cache": "sparse"}])
    assert values("cache", made) == {"latent", "sparse"}
    assert len(values("drafts", made)) > 2
    assert len({item for each in made for item in each.items()}) > 30


def test_a_value_that_leads_away_from_the_change_is_left_out():
    hints = [("graphs", "eager")]
    assert "eager" in values("graphs", cells([{}], hints=hints))
    assert "eager" not in values("graphs", cells([{}], missing=[{"graphs": "eager"}], hints=hints))


def test_the_values_that_a_change_names_meet_even_if_they_have_failed_before():
    named = {"drafts": "ngram", "parallel": "pp"}
    assert any(named.items() <= each.items() for each in cells([{}], hints=list(named.items()), hopeless=[named]))
    assert "pp" not in values("parallel", cells([{"drafts": "ngram"}], hopeless=[named]))


def test_another_device_is_worth_its_import_only_if_the_change_names_it():
    assert values("device", cells([{}])) == {None}
    assert "950" in values("device", cells([{}], hints=[("device", "950")]))


def test_a_value_that_needs_others_does_not_overfill_a_cell():
    assert max(len(each.keys() - {"traffic"}) for each in cells([{}])) == 6


def test_a_kind_on_which_the_changed_files_branch_is_varied_first():
    def varied(steering):
        made = (each for seed in range(10) for each in cells([{}], steering=steering, count=4, seed=seed))
        return sum("limits" in each for each in made)

    assert varied("limits") > 1.25 * varied(None) > 0
