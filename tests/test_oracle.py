import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ascendsim import oracle
from ascendsim.oracle import ModelShape, expected_tokens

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


def test_doubled_entries_give_the_same_and_damage_to_either_half_shows():
    keys, values = oracle.keys_and_values(oracle.embed(range(50), range(50), range(3)))
    words = [entries.astype(np.uint64) * np.uint64(2**32 + 1) for entries in (keys, values)]
    right = oracle.attend(keys, values, 1)[0].tolist()
    assert oracle.attend_doubled(*words).tolist() == right
    for side, bit in itertools.product((0, 1), range(64)):
        damaged = [each.copy() for each in words]
        damaged[side][7, 1] ^= np.uint64(1 << bit)
        assert oracle.attend_doubled(*damaged).tolist() != right
