from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ascendsim.protocol import oracle
from ascendsim.protocol.oracle import ModelShape, expected_tokens

SHAPE = ModelShape(layers=2, kv_heads=2, head_size=128, vocab_size=2**40)
prompts = st.lists(st.integers(0, 31_999), min_size=2, max_size=50, unique=True)


@given(prompts, st.data())
def test_the_next_token_depends_on_every_token_before_it(prompt, data):
    changed = list(prompt)
    changed[data.draw(st.integers(0, len(prompt) - 1))] += 1
    assert expected_tokens(SHAPE, changed, [0]) != expected_tokens(SHAPE, prompt, [0])


@given(prompts)
def test_it_depends_on_their_order(prompt):
    assert expected_tokens(SHAPE, prompt[::-1], [0]) != expected_tokens(SHAPE, prompt, [0])


@given(prompts)
def test_decoding_and_prefilling_agree(prompt):
    assert expected_tokens(SHAPE, prompt[:1], [*prompt[1:], 0])[-1:] == expected_tokens(SHAPE, prompt, [0])


@given(prompts, st.sampled_from([2, 32_000]), st.sampled_from([0, 0.8, 1]))
def test_a_spoilt_prefix_never_gives_the_right_token(prompt, vocabulary, acceptance):
    shape = replace(SHAPE, vocab_size=vocabulary + 1, draft_acceptance=acceptance)
    prefixes = oracle.prefix_hashes(oracle.prefix_sums(prompt))
    right, wrong = (np.array(oracle.next_tokens(each, shape)) for each in (prefixes, prefixes | oracle.SPOILT))
    assert (right != wrong).all()


def test_a_draft_is_right_as_often_as_asked():
    prefixes = oracle.prefix_hashes(oracle.prefix_sums(range(10_000)))
    tokens = oracle.next_tokens(prefixes, replace(SHAPE, draft_acceptance=0.8))
    assert 7_800 < tokens.count(oracle.DRAFT) < 8_200
