"""`workload.fill_cache` finds what goes wrong only once a KV cache is full."""

import pytest
from clusters import alone
from outcomes import assert_passes, errors

from ascendsim import events
from ascendsim.scenario.filling import plan_turns

FILLING = "workload={requests: 1, input_tokens: 200, output_tokens: 2, fill_cache: true}"
ROOMY = {"num-gpu-blocks-override": 4000, "max-num-seqs": 8}


@pytest.mark.parametrize(("context", "turns"), [(32, 0), (64, 3), (500, 3), (4096, 3)])
def test_each_turn_fits_the_context(context, turns):
    fits = [turn.input_tokens + turn.output_tokens <= context for turn in plan_turns(context)]
    assert fits == [True] * turns


@pytest.mark.target("0.35.0rc1")
def test_a_sound_server_keeps_serving_and_the_report_says_that_its_cache_was_shrunk(run):
    seen = []
    report = run(alone(ROOMY, runner="light"), FILLING, observers=(seen.append,))
    assert_passes(report, completed=19)
    assert any("of its 4,000 blocks" in note for note in report.notes)
    assert any(isinstance(event, events.FillingBegan) for event in seen)


@pytest.mark.releases
@pytest.mark.target("0.13.0")
@pytest.mark.parametrize(("is_filled", "found"), [(True, ["hang"]), (False, [])])
def test_loads_that_wait_for_each_others_blocks_hang_only_in_a_full_cache(run, is_filled, found):
    pool = {"kv_connector": "AscendStoreConnector", "kv_role": "kv_both"}
    pool["kv_connector_extra_config"] = {"load_async": True}
    scenario = alone(ROOMY | {"kv-transfer-config": pool}, runner="light")
    assert errors(run(scenario, FILLING, f"workload.fill_cache={is_filled}")) == found
