"""Nothing that a simulation forces or lacks is held against the user, and nothing passes unchecked."""

import json

import pytest
from clusters import SMALL, alone, split
from outcomes import assert_passes, errors, finding

from ascendsim.targets.catalog import DEFAULT_TARGET

pytestmark = pytest.mark.target(DEFAULT_TARGET)
FEW = {"workload": {"requests": 2, "input_tokens": 300, "output_tokens": 4}}
LIGHT = FEW | {"runner": "light"}
DEVICE_0 = {"ASCEND_RT_VISIBLE_DEVICES": "0"}
POOL = {"metadata_server": "P2PHANDSHAKE", "protocol": "ascend", "master_server_address": "master:50051"}


def pooled(role="kv_both", env=None, **extra):
    config = {"kv_connector": "AscendStoreConnector", "kv_role": role, "kv_connector_extra_config": extra}
    arrivals = [{"at": at, "input_tokens": 400, "output_tokens": 2, "shared_prefix_tokens": 256} for at in (0, 2)]
    args = SMALL | {"kv-transfer-config": config, "enable-prefix-caching": False}
    return {"instances": {"server": {"args": args, "env": env or {}}}, "workload": {"arrivals": arrivals}} | {
        "runner": "light"
    }


@pytest.mark.parametrize(
    "args",
    [
        {"reasoning-parser": "qwen3"},
        {"load-format": "safetensors", "model-loader-extra-config": {"enable_multithread_load": True}},
        {"chat-template": "/srv/only/there.jinja"},
    ],
    ids=str,
)
def test_a_flag_for_a_missing_part_is_set_aside_and_named(run, args):
    assert_passes(report := run(alone(args, **LIGHT)))
    assert all(f"--{flag}" in " ".join(report.notes) for flag in args)


@pytest.mark.parametrize("args", [{"enforce-eagr": False}, {"chat-template-content-format": "wrong"}], ids=str)
def test_the_parser_still_refuses_what_is_wrong(run, args):
    assert run(alone(args, **LIGHT)).verdict == "refused"


def test_ray_is_our_gap(run):
    report = run(alone({"distributed-executor-backend": "ray"}, **LIGHT))
    assert (report.verdict, report.findings) == ("unsupported", [])


def test_the_oracle_follows_the_overridden_config(run):
    overrides = {"num_hidden_layers": 2, "vocab_size": 1024, "num_key_value_heads": 1}
    assert_passes(run(alone({"hf-overrides": overrides, "enforce-eager": True}, **FEW)))


@pytest.mark.target("0.26.0rc1")
def test_an_argmax_over_ranks_finds_the_token(run):
    args = {"tensor-parallel-size": 2, "additional-config": {"enable_reduce_sample": True}, "enforce-eager": True}
    assert_passes(run(alone(args, **FEW)))


def test_kv_of_another_type_is_wrong(run):
    report = run(split({"dtype": "float16"}, {"dtype": "bfloat16"}, **FEW))
    assert finding(report, "wrong-kv").details.misread.found == "another-dtype"


def test_a_pass_names_what_it_did_not_try(run):
    scenario = alone({}, runner="light", workload={"arrivals": [{"input_tokens": 9, "output_tokens": 2}]})
    scenario["instances"]["spare"] = scenario["instances"]["server"]
    assert run(scenario).unchecked == [
        "the instances that served no request: spare",
        "the checks that had nothing to look at: collective, race, weights, no-reuse",
    ]


@pytest.mark.parametrize(("config", "codes"), [({"global_segment_size": 0}, ["pool-write-failed"]), ({}, [])])
def test_a_pool_that_stores_nothing_is_a_finding(run, write, config, codes):
    file = write(json.dumps(POOL | {"global_segment_size": 1 << 30} | config), "pool.json")
    report = run(pooled(env={"MOONCAKE_CONFIG_PATH": str(file)}))
    assert [each.code for each in report.findings if each.severity == "error"] == codes


def test_a_pool_with_ssd_offload_starts(run, write):
    config = POOL | {"global_segment_size": 1 << 30, "enable_ssd_offload": True, "ssd_offload_path": "/nvme/kv"}
    assert_passes(report := run(pooled(env={"MOONCAKE_CONFIG_PATH": str(write(json.dumps(config), "pool.json"))})))
    assert any("SSD tier" in note for note in report.notes)


@pytest.mark.target("0.26.0rc1")
@pytest.mark.parametrize("saves", [True, False])
def test_a_switch_makes_a_consumer_save(run, saves):
    assert_passes(report := run(pooled("kv_consumer", consumer_is_to_load=True, consumer_is_to_put=saves)))
    assert any("no-reuse" in item for item in report.unchecked) != saves


@pytest.mark.target("0.26.0rc1")
def test_a_switch_that_means_something_else_in_this_release_expects_nothing(run):
    assert_passes(report := run(pooled("kv_consumer", consumer_is_to_load=True, save_decode_cache=True)))
    assert "no-reuse" in report.unchecked[0]


@pytest.mark.parametrize("raises", [True, False])
def test_an_instance_may_exit_if_a_native_call_fails_as_it_starts(run, raises):
    fault = {"kind": "native-error", "call": "register_memory", "instance": "decode0", "raises": raises}
    report = run(split({}, {}, faults=[fault], **FEW))
    assert (errors(report), report.metrics["completed"]) == ([], 0)
    assert "decode0" in report.unchecked[0]


def test_a_native_call_fails_only_once(run):
    report = run(split({}, {}, faults=[{"kind": "native-error", "call": "batch_transfer_sync_read"}], **FEW))
    assert (errors(report), report.metrics["completed"], report.metrics["failed"]) == ([], 1, 1)


@pytest.mark.parametrize(("env", "failed"), [({}, 1), ({"MC_TRANSFER_TIMEOUT": "120"}, 0)])
def test_the_environment_sets_mooncakes_time_out(run, env, failed):
    scenario = split({}, {}, faults=[{"kind": "transfer-delay", "seconds": 31}], workload={"requests": 1})
    scenario["instances"]["decode0"]["env"] = env
    assert run(scenario).metrics["failed"] == failed


@pytest.mark.parametrize(("second", "verdict"), [(0.3, "pass"), (0.6, "refused")])
def test_the_second_server_on_a_card_sees_the_first_ones_memory(run, second, verdict):
    def server(share):
        return {"args": {"max-model-len": 2048, "gpu-memory-utilization": share}, "env": DEVICE_0}

    report = run({"instances": {"first": server(0.6), "second": server(second)}, **LIGHT})
    assert (report.verdict, [each.instance for each in report.findings]) == (verdict, ["second"] * (verdict != "pass"))


@pytest.mark.parametrize(("real", "verdict"), [("Qwen3-tiny-1M", "unsupported"), (None, "refused")])
def test_a_similar_preset_decides_no_refusal(run, real, verdict):
    assert run(alone({"max-model-len": 1_000_000}, stands_in_for=real, **LIGHT)).verdict == verdict


def test_a_headless_instance_alone_is_named_as_untried(run):
    report = run(alone({"headless": True}, **LIGHT))
    assert (errors(report), report.unchecked[0]) == ([], "the instances that served no request: server")


@pytest.mark.target("0.26.0rc1")
def test_a_file_that_only_the_server_has_is_our_gap(run):
    config = {"eplb_config": {"expert_map_path": "/srv/only/there.json"}}
    report = run(alone({"additional-config": config}, model="moe-tiny", **LIGHT))
    assert (report.verdict, report.findings) == ("unsupported", [])
    assert "/srv/only/there.json" in report.unsupported[0].what
