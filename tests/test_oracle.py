from hypothesis import given
from hypothesis import strategies as st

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
