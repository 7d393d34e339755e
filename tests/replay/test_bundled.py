import pytest
from outcomes import assert_passes, on

from ascendsim.targets.catalog import DEFAULT_TARGET

OLDER = ["0.23.0", "0.26.0rc1", "0.30.0rc2"]
P, D = (f"instances.{name}.args" for name in ("prefill", "decode"))
EXTRA = "kv-transfer-config.kv_connector_extra_config"

every_release = pytest.mark.parametrize("_", [on(DEFAULT_TARGET), *(on(release, slow=True) for release in OLDER)])
both_runners = pytest.mark.parametrize("runner", ["real", "light"])


@every_release
@both_runners
@pytest.mark.parametrize("scenario", ["single", "pd-mooncake", "kv-pool"])
def test_a_correct_deployment_passes_without_a_warning(play, scenario, runner, _):
    report = play(scenario, runner=runner)
    assert_passes(report)
    assert not report.findings
    assert all(socket.messages for socket in report.sockets)


@pytest.mark.parametrize("_", [on(DEFAULT_TARGET), on("0.26.0rc1", slow=True)])
@pytest.mark.parametrize(("decode", "runner"), [(1, "real"), (2, "light")])
def test_kv_follows_a_transfer_from_two_prefill_ranks(play, decode, runner, _):
    sizes = f"{{prefill: {{dp_size: 1, tp_size: 2}}, decode: {{dp_size: 1, tp_size: {decode}}}}}"
    ranks = f"{P}.tensor-parallel-size=2", f"{D}.tensor-parallel-size={decode}"
    report = play("pd-mooncake", *ranks, f"{P}.{EXTRA}={sizes}", f"{D}.{EXTRA}={sizes}", runner=runner)
    assert_passes(report)
    assert [s.process for s in report.sockets if s.type == "ROUTER" and s.messages] == ["worker0", "worker1"]


@pytest.mark.parametrize("_", [on(DEFAULT_TARGET), on("0.26.0rc1", slow=True)])
def test_a_pool_is_shared_at_tp2(play, _):
    ranks = (f"instances.{name}.args.tensor-parallel-size=2" for name in ("first", "second"))
    assert_passes(play("kv-pool", *ranks, runner="light"))


@pytest.mark.releases
@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.parametrize(
    "setting",
    [
        *(f"model={name}" for name in ("qwen2.5-0.5b", "qwen3-8b", "qwen2.5-14b")),
        *(f"device={name}" for name in ("910b2", "910b4", "a3")),
    ],
)
def test_other_models_and_devices_serve(play, setting):
    assert_passes(play("single", setting))


@pytest.mark.releases
@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_a_hubs_model_serves(play, monkeypatch, model):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    assert_passes(play("single", f"model={model}"))


@pytest.mark.releases
@pytest.mark.target(DEFAULT_TARGET)
def test_a_model_with_cross_attention_is_a_gap(play, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    assert "cross-attention" in play("single", "model=openai/whisper-tiny").unsupported[0].what


@pytest.mark.releases
@pytest.mark.target(DEFAULT_TARGET)
def test_a_large_model_needs_several_devices(play):
    assert "device-full" in [each.code for each in play("single", "model=qwen3-32b", runner="light").findings]
    assert_passes(play("single", "model=qwen3-32b", "instances.server.args.tensor-parallel-size=2", runner="light"))
