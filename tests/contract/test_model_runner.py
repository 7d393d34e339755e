"""Every model runner gives the oracle's tokens, however the scheduler cuts and mixes the requests."""

from dataclasses import replace

import pytest
from outcomes import assert_passes

from ascendsim import Scenario, events
from ascendsim.replay import replay

CHUNK, BLOCKS, BLOCK_SIZE = 192, 8, 128


@pytest.fixture(scope="module", params=["eager", "graphs"])
def run(request, options, servers_for):
    args = {"max-model-len": 512, "max-num-batched-tokens": CHUNK, "max-num-seqs": 4, "num-gpu-blocks-override": BLOCKS}
    workload = {"requests": 4, "input_tokens": [245, 250], "output_tokens": 24, "shared_prefix_tokens": BLOCK_SIZE}
    instance = {"args": args | {"enforce-eager": request.param == "eager"}}
    scenario, log = Scenario.model_validate({"instances": {"one": instance}, "workload": workload}), []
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
