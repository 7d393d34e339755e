import pytest

from ascendsim.scenario.drafters import stand_in
from ascendsim.scenario.models import find_model
from ascendsim.scenario.schema import Scenario


@pytest.mark.parametrize("layers", [2, 3, 4, 61])
def test_eagle3_gets_three_different_hidden_states(layers):
    taps = stand_in({"method": "eagle3"}, {"num_hidden_layers": layers, "vocab_size": 9})[
        "eagle_aux_hidden_state_layer_ids"
    ]
    assert len(set(taps) & set(range(layers + 1))) == 3


@pytest.mark.parametrize(("name", "is_guessed"), [("someone/eagle3", True), ("draft-tiny", False)])
def test_the_stand_in_is_a_guess_unless_it_is_asked_for(name, is_guessed):
    args = {"speculative-config": {"method": "eagle3", "model": name}}
    assert bool(find_model(Scenario.model_validate({"instances": {"a": {"args": args}}})).guesses) is is_guessed
