import pytest

from ascendsim import AscendsimError, load
from ascendsim.scenario.cluster import plan_cluster
from ascendsim.scenario.models import find_model
from ascendsim.scenario.roles import roles_of
from ascendsim.scenario.schema import Workload
from ascendsim.scenario.workload import draw_requests


def test_what_is_given_out_avoids_what_the_scenario_names(write):
    text = """
instances:
  a: {args: {tensor-parallel-size: 2}}
  b: {args: {port: 8000}, env: {ASCEND_RT_VISIBLE_DEVICES: "1", PYTHONHASHSEED: null}}
  c: {host: other}
"""
    a, b, c = plan_cluster(load(write(text)))
    assert [each.env["ASCEND_RT_VISIBLE_DEVICES"] for each in (a, b, c)] == ["0,2", "1", "0"]
    assert len({str(each.args["port"]) for each in (a, b, c)}) == 3
    assert a.env["VLLM_HOST_IP"] == b.env["VLLM_HOST_IP"] != c.env["VLLM_HOST_IP"]
    assert (a.env["PYTHONHASHSEED"], "PYTHONHASHSEED" in b.env) == ("0", False)


def test_a_workload_follows_its_seed_and_shares_its_prefix():
    workload = Workload(requests=4, input_tokens=[20, 30], shared_prefix_tokens=10, rate=5)
    first, again, other = (list(draw_requests(workload, range(32000), seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert len({tuple(each.prompt[:10]) for each in first}) == 1
    assert len({tuple(each.prompt[:11]) for each in first}) == 4


@pytest.mark.parametrize(("switch", "loads"), [("true", ("pool",)), ("false", ())])
def test_a_consumer_is_meant_to_load_only_when_switched_on(switch, loads):
    key = "instances.decode.args.kv-transfer-config.kv_connector_extra_config.consumer_is_to_load"
    role = roles_of(load("pool-consumer-load", overrides=[f"{key}={switch}"]))["decode"]
    assert (role.stage, role.loads, role.saves) == ("decode", loads, ())


def test_a_model_folder_is_found_beside_the_scenario(write):
    write('{"num_attention_heads": 4, "num_hidden_layers": 2, "hidden_size": 256, "vocab_size": 9}', "m/config.json")
    assert find_model(load(write("model: m\ninstances: {a: {}}"))).shape.head_size == 64


@pytest.mark.parametrize(("config", "words"), [("{", "not valid JSON"), ("{}", "num_attention_heads"), ("[]", "dimen")])
def test_a_bad_model_config_is_named(write, config, words):
    write(config, "m/config.json")
    with pytest.raises(AscendsimError, match=words):
        find_model(load(write("model: m\ninstances: {a: {}}")))
