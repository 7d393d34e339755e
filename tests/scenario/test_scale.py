import json

import pytest
from clusters import SMALL, split
from outcomes import assert_passes, errors

from ascendsim import load
from ascendsim.scenario.cluster import host_devices
from ascendsim.scenario.scale import cut_down, running_workers

WIDE = {"data-parallel-size": 8, "tensor-parallel-size": 2, "enable-expert-parallel": True}


@pytest.fixture
def cut(write):
    return lambda scenario, *overrides: cut_down(load(write(json.dumps(scenario)), overrides=overrides))


def test_two_ranks_of_each_side_run_and_the_connectors_are_told(cut):
    scenario, _, notes = cut(split(WIDE, WIDE))
    assert running_workers(scenario) == 8
    config = scenario.instances["decode0"].args["kv-transfer-config"]["kv_connector_extra_config"]
    assert (config["prefill"]["dp_size"], config["prefill"]["tp_size"]) == (2, 2)
    assert any("Only 2 of the 8 data-parallel ranks of prefill0" in note for note in notes)


def test_a_size_that_was_wrong_stays_wrong(cut):
    key = "instances.decode0.args.kv-transfer-config.kv_connector_extra_config.prefill.dp_size"
    config = cut(split(WIDE, WIDE), f"{key}=4")[0].instances["decode0"].args["kv-transfer-config"]
    assert config["kv_connector_extra_config"]["prefill"]["dp_size"] == 4


@pytest.mark.parametrize("setting", ["scale=full", "faults=[{kind: kill, instance: decode0, at: 1}]"])
def test_every_rank_runs_on_request_or_with_faults(cut, setting):
    assert running_workers(cut(split(WIDE, WIDE), setting)[0]) == 32


def test_tensor_and_pipeline_ranks_are_never_cut(cut):
    deep = {"tensor-parallel-size": 8, "pipeline-parallel-size": 2}
    assert running_workers(cut(split(deep, deep))[0]) == 32


@pytest.mark.target("0.35.0rc1")
def test_a_cut_run_still_checks_the_layers_that_it_does_not_run(run):
    eager = SMALL | {"enforce-eager": True}
    scenario = split(eager, eager, model="deepseek-tiny", runner="real", scale="cut", workload={"requests": 2})
    assert_passes(run(scenario))
    assert errors(run(scenario, "mocks.transfer=own_mocks:SkipsTheLastSegment")) == ["wrong-kv"]


@pytest.mark.releases
@pytest.mark.target("0.35.0rc1")
def test_an_idle_rank_runs_every_layer_that_a_busy_one_waits_in(run):
    layerwise = {"backend": "memcache", "use_layerwise": True}
    pool = {"kv_connector": "AscendStoreConnector", "kv_role": "kv_both", "kv_connector_extra_config": layerwise}
    flags = "--max-model-len 2048 --max-num-seqs 2 --enforce-eager --block-size 32 --enable-expert-parallel"
    flags += f" -dp 2 --prefill-context-parallel-size 2 --kv-transfer-config '{json.dumps(pool)}'"
    flags += """ --additional-config '{"enable_shared_expert_dp": true, "enable_flashcomm1": true}'"""
    scenario = {"model": "compressed-tiny", "device": "a3", "scale": "cut", "instances": {"server": {"args": flags}}}
    assert_passes(run(scenario, "workload={requests: 1, input_tokens: 228, output_tokens: 2}"))


@pytest.mark.parametrize(
    ("generation", "ranks", "listed", "count"),
    [("A5", 8, None, 8), ("A3", 8, None, 16), ("A2", 16, None, 16), ("A2", 1, "9", 16)],
)
def test_a_host_has_the_devices_of_its_generation(write, generation, ranks, listed, count):
    server = {"args": {"tensor-parallel-size": ranks}, "env": {"ASCEND_RT_VISIBLE_DEVICES": listed}}
    assert host_devices(load(write(json.dumps({"instances": {"server": server}}))), generation) == count
