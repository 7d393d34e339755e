import pytest

from ascendsim import load
from ascendsim_backend.limits import lacking


@pytest.mark.parametrize("setting", ["presence_penalty=0.5", "repetition_penalty=1.1", "prompt_logprobs=0"])
def test_a_real_backend_refuses_sampling_that_the_oracle_cannot_follow(setting):
    assert not lacking(load("single"), "cpu")
    assert len(lacking(load("single", overrides=[f"workload.sampling.{setting}"]), "cpu")) == 1
