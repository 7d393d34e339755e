"""Weights reach the right places, also after a sleep or a reload, and each adapter keeps its own KV."""

import json
import struct

import pytest
from clusters import SMALL, alone
from outcomes import assert_passes, errors, finding, on
from plants import planted

from ascendsim.targets.catalog import DEFAULT_TARGET

EAGER, TP = {"enforce-eager": True}, {"tensor-parallel-size": 2}
ONE = {"workload": {"requests": 1, "input_tokens": 20, "output_tokens": 2}}
ADAPTERS = alone(
    EAGER | {"enable-lora": True, "max-loras": 2},
    workload={
        "requests": 6,
        "concurrency": 2,
        "shared_prefix_tokens": 256,
        "output_tokens": 2,
        "adapters": [None, "a", "b"],
    },
)
TRAINED = alone(
    {
        "enable-sleep-mode": True,
        "additional-config": {"weight_nz_mode": 0},
        "compilation-config": {"cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": [4]},
    },
    workload={
        "arrivals": [
            {"at": at, "input_tokens": 300, "output_tokens": 3, "shared_prefix_tokens": 256} for at in range(4)
        ]
    },
    faults=[
        {"kind": "sleep", "instance": "server", "at": 0.5},
        {"kind": "sleep", "instance": "server", "at": 1.5, "level": 2},
        {"kind": "reload", "instance": "server", "at": 2.5},
    ],
)
default = pytest.mark.target(DEFAULT_TARGET)


@pytest.fixture(scope="module")
def checkout(copy_of):
    return planted(copy_of(DEFAULT_TARGET))


def is_checked(report):
    return not any("weights" in each for each in report.unchecked)


@pytest.mark.parametrize(
    "runner", [on(DEFAULT_TARGET, "light"), on(DEFAULT_TARGET, "real", slow=True), on("0.26.0rc1", "real", slow=True)]
)
def test_adapters_share_a_prompt_and_no_kv(run, runner):
    assert_passes(run(ADAPTERS, runner=runner), 6)


@default
def test_an_instance_serves_after_each_sleep_and_reload(run):
    report = run(TRAINED)
    assert_passes(report, 4)
    assert is_checked(report)
    assert not any("did not fire" in note for note in report.notes)


@default
@pytest.mark.releases
@pytest.mark.parametrize(
    ("plant", "scenario", "flaws"),
    [
        ("same slice", alone(EAGER | TP, **ONE), {"wrong-slice"}),
        ("swapped shards", alone(EAGER, **ONE), {"wrong-place"}),
        ("skipped weight", alone(EAGER, **ONE), {"never-filled", "not-taken"}),
        ("moved weight", TRAINED, {"moved"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_planted_fault_of_the_weights_is_found(run, checkout, plant, scenario, flaws):
    report = run(scenario, f"instances.server.env.PLANT={plant}", on=checkout)
    assert set(errors(report)) == {"weights"}
    assert {each.details.flaw for each in report.findings} == flaws


@default
@pytest.mark.releases
def test_an_adapter_that_is_left_out_of_the_prefix_hash_gives_wrong_kv(run, checkout):
    report = run(ADAPTERS, "instances.server.env.PLANT=adapter not hashed", on=checkout, runner="light")
    assert "of request 0" in finding(report, "wrong-kv").message


@default
@pytest.mark.releases
def test_a_fake_kernel_must_agree_with_its_op(run, checkout):
    assert run(alone({}, **ONE), on=checkout).findings == []
    wrong = finding(run(alone({}, **ONE), "instances.server.env.PLANT=wrong fake", on=checkout), "kernel-input")
    assert (wrong.code, wrong.details.op) == ("wrong-fake-kernel", "vllm::unquantized_gemm")


@default
@pytest.mark.releases
def test_a_chat_with_a_tool_meets_the_servers_parser(run, checkout):
    flags = EAGER | {"enable-auto-tool-choice": True, "tool-call-parser": "hermes"}
    chat = {"arrivals": [{"input_tokens": 20, "output_tokens": 2, "tools": True}]}
    scenario = alone(flags, frontend="real", workload=chat)
    assert_passes(run(scenario, on=checkout, runner="light"), 1)
    broken = run(scenario, "instances.server.env.PLANT=old parser", on=checkout, runner="light")
    assert "no_such_field" in finding(broken, "request-error").message


@default
@pytest.mark.releases
@pytest.mark.parametrize("runner", ["real", "light"])
@pytest.mark.parametrize("stages", [1, 2])
def test_the_grammar_of_an_offered_tool_leaves_the_oracles_tokens_alone(run, stages, runner):
    flags = EAGER | {"pipeline-parallel-size": stages, "enable-auto-tool-choice": True, "tool-call-parser": "glm47"}
    chat = {"arrivals": [{"input_tokens": 20, "output_tokens": 24, "tools": True}]}
    assert_passes(run(alone(flags, frontend="real", workload=chat), runner=runner), 1)


@default
@pytest.mark.releases
def test_an_image_is_followed_through_the_encoders_graph(run):
    graphs = {"cudagraph_mm_encoder": True, "encoder_cudagraph_token_budgets": [512]}
    flags = {"max-model-len": 2048, "max-num-seqs": 4, "compilation-config": graphs}
    workload = {"requests": 2, "input_tokens": 30, "output_tokens": 4, "images": 1}
    assert_passes(run(alone(flags, model="qwen3-vl-tiny", workload=workload)), 2)


@default
@pytest.mark.releases
def test_servers_of_one_host_may_choose_their_devices_with_a_flag(run):
    instances = {
        name: {"env": {"ASCEND_RT_VISIBLE_DEVICES": None}, "args": SMALL | EAGER | {"device-ids": device}}
        for name, device in (("one", "0"), ("other", "3"), ("only-configured", "5"))
    }
    instances["only-configured"]["configure_only"] = True
    report = run({"instances": instances, **ONE}, runner="light")
    assert_passes(report, 1)
    assert not any("shares a device" in note for note in report.notes)


@default
@pytest.mark.releases
def test_a_model_that_renders_its_own_chats_is_not_accused(run):
    flags = EAGER | {
        "enable-auto-tool-choice": True,
        "tool-call-parser": "deepseek_v4",
        "num-gpu-blocks-override": 2048,
    }
    chat = {"arrivals": [{"input_tokens": 20, "output_tokens": 24, "tools": True}]}
    assert_passes(run(alone(flags, model="compressed-tiny", frontend="real", workload=chat)), 1)


@default
@pytest.mark.releases
def test_a_folders_own_headers_are_the_checkpoint(run, write):
    sizes = {"hidden_size": 256, "num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 512}
    sizes |= {"num_hidden_layers": 1, "vocab_size": 512, "tie_word_embeddings": True, "torch_dtype": "bfloat16"}
    folder = write(
        json.dumps({"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": None, **sizes}),
        "m/config.json",
    ).parent
    scenario = alone(EAGER, model=str(folder), **ONE)
    assert not is_checked(run(scenario))
    shapes = {f"self_attn.{part}_proj": [256, 256] for part in "qkvo"} | {"mlp.down_proj": [256, 512]}
    shapes |= {"mlp.gate_proj": [512, 256], "mlp.up_proj": [512, 256], "input_layernorm": [256]}
    shapes = {f"layers.0.{name}": shape for name, shape in shapes.items()} | {"embed_tokens": [512, 256], "norm": [256]}
    header = json.dumps({f"model.{name}.weight": {"dtype": "BF16", "shape": shape} for name, shape in shapes.items()})
    write(struct.pack("<Q", len(header)) + header.encode(), "m/model.safetensors")
    assert finding(run(scenario), "weights").details.tensor == "model.layers.0.post_attention_layernorm.weight"
