"""A model's dimensions are found under the words of its own family."""

import pytest

from ascendsim.scenario.dimensions import shape_of

USUAL = {"num_attention_heads": 8, "num_hidden_layers": 3, "hidden_size": 512, "vocab_size": 1000}


@pytest.mark.parametrize(
    "config",
    [
        {"n_head": 8, "n_layer": 3, "n_embd": 512, "vocab_size": 1000},
        {"num_attention_heads": 8, "num_layers": 3, "hidden_size": 512, "padded_vocab_size": 1000},
        {"hidden_size": 64, "llm_config": USUAL},
        {"thinker_config": {"text_config": USUAL}},
        USUAL | {"n_layer": 9},
    ],
)
def test_other_words_give_the_same_shape(config):
    assert shape_of(config) == shape_of(USUAL)


def test_a_missing_dimension_is_not_guessed():
    with pytest.raises(KeyError, match="num_attention_heads"):
        shape_of({"n_layer": 3, "n_embd": 512, "vocab_size": 1000})
