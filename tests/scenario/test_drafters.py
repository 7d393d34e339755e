import pytest

from ascendsim.scenario.drafters import stand_in


@pytest.mark.parametrize("layers", [2, 3, 4, 61])
def test_eagle3_gets_three_different_hidden_states(layers):
    taps = stand_in({"method": "eagle3"}, {"num_hidden_layers": layers, "vocab_size": 9})[
        "eagle_aux_hidden_state_layer_ids"
    ]
    assert len(set(taps) & set(range(layers + 1))) == 3
