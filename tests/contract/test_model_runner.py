"""Every model runner gives the oracle's tokens, however the scheduler cuts and mixes the requests."""

from dataclasses import replace

import pytest
from hardware import is_a_310p, this_machine
from outcomes import assert_passes, errors

from ascendsim import AscendsimError, Scenario, events
from ascendsim.replay.running import replay

CHUNK, BLOCKS, BLOCK_SIZE = 192, 8, 128


@pytest.fixture(scope="module", params=["eager", "graphs"])
def run(request, options, servers_for):
    if (options.backend, request.param) == ("npu", "graphs") and is_a_310p(this_machine()):
        pytest.skip("a 310P's graphs need flags that differ by release")
    args = {"max-model-len": 512, "max-num-batched-tokens": CHUNK, "max-num-seqs": 4, "num-gpu-blocks-override": BLOCKS}
    workload = {"requests": 4, "input_tokens": [245, 250], "output_tokens": 24, "shared_prefix_tokens": BLOCK_SIZE}
    instance = {"args": args | {"enforce-eager": request.param == "eager"}}
    data = {"instances": {"one": instance}, "workload": workload, "mocks": {"wrapper": "own_mocks:HoldsTheContract"}}
    scenario, log = Scenario.model_validate(data), []
    return replay(scenario, replace(options, observers=(log.append,)), servers_for(options.target)), log


def of(kind, run):
    return [event for event in run[1] if isinstance(event, kind)]


def test_every_token_is_the_oracles(run):
    assert_passes(run[0], 4)
    assert sum(len(event.tokens) for event in of(events.TokensCompared, run) if event.request >= 0) == 4 * 24


def test_prompts_were_cut_into_chunks_and_mixed_with_other_requests(run):
    steps = of(events.StepRan, run)
    assert max(step.tokens for step in steps) == CHUNK
    assert any(step.tokens > step.requests > 1 for step in steps)


def test_a_shared_prefix_was_reused(run):
    assert BLOCK_SIZE in [event.reused_tokens for event in of(events.LegScheduled, run)]


def test_a_preempted_request_was_computed_again(run):
    reused = sum(event.reused_tokens for event in of(events.LegScheduled, run))
    once = run[0].metrics["total_input_tokens"] + run[0].metrics["total_output_tokens"] - reused
    assert sum(step.tokens for step in of(events.StepRan, run)) > once + 3  # those of the settling request


def wrapped(name, options, servers_for):
    instance = {"args": {"max-model-len": 256, "enforce-eager": True}}
    workload = {"requests": 1, "input_tokens": 20, "output_tokens": 6}
    data = {"instances": {"one": instance}, "workload": workload, "mocks": {"wrapper": f"own_mocks:{name}"}}
    return replay(Scenario.model_validate(data), options, servers_for(options.target))


def test_a_wrapper_that_spoils_a_step_gives_a_wrong_token(options, servers_for):
    report = wrapped("SpoilsAStep", options, servers_for)
    assert (errors(report), report.findings[0].details.index) == (["wrong-kv"], 4)


def test_a_wrapper_can_delay_a_step(options, servers_for):
    assert_passes(report := wrapped("SlowSteps", options, servers_for))
    assert report.metrics["mean_e2el_ms"] >= 6 * 250


def test_a_wrapper_that_drops_a_step_is_bad_input(options, servers_for):
    with pytest.raises(AscendsimError, match="pass each step on"):
        wrapped("SkipsSteps", options, servers_for)
