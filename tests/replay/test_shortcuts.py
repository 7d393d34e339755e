"""A long run, and the start of a large model, skip work. They must keep their timing, and still see what is wrong."""

import json

import pytest
from outcomes import assert_passes, edit, errors, on

from ascendsim import load
from ascendsim.events import LegAnswered, TokensCompared
from ascendsim.scenario.presets import PRESETS
from ascendsim.targets.catalog import DEFAULT_TARGET

LONG = "workload={requests: 40, input_tokens: [200, 400], output_tokens: 300, rate: 200, shared_prefix_tokens: 128}"
EVERY_TOKEN = "workload.verify=1"
SHORTENED = "equal layers ran only once"


@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.parametrize("scenario", ["pd-mooncake", pytest.param("kv-pool", marks=pytest.mark.releases)])
def test_a_long_run_has_the_latencies_of_one_that_computes_and_sends_every_token(play, scenario):
    events = []
    quick = play(scenario, LONG, runner="light", observers=(events.append,))
    whole = play(scenario, LONG, EVERY_TOKEN, runner="light")
    assert_passes(quick, 40)
    assert quick.metrics == pytest.approx(whole.metrics, rel=0.002)
    assert sum(isinstance(event, LegAnswered) for event in events) < 40 * 6
    compared = [event for event in events if isinstance(event, TokensCompared) and event.request >= 0]
    assert len(compared) == 40
    assert all(event.tokens[0] and event.tokens[-1] and 3 <= sum(map(bool, event.tokens)) <= 6 for event in compared)


@pytest.mark.target(DEFAULT_TARGET)
def test_a_long_run_passes_when_requests_are_preempted(play):
    settings = "instances.server.args.num-gpu-blocks-override=60", "instances.server.args.max-model-len=1024"
    cramped, roomy = play("single", LONG, *settings, runner="light"), play("single", LONG, runner="light")
    assert_passes(cramped, 40)
    assert cramped.metrics["std_itl_ms"] > 5 * roomy.metrics["std_itl_ms"]


@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.parametrize("mock", ["transfer=own_mocks:SkipsASegment", "runner=own_mocks:SpoilsLate"])
def test_a_long_run_sees_wrong_kv_that_comes_early_or_late(play, mock):
    assert set(errors(play("pd-mooncake", LONG, f"mocks.{mock}", runner="light"))) == {"wrong-kv"}


@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.parametrize("connector", ["MooncakeConnectorV1", "MooncakeLayerwiseConnector"])
def test_skipping_layers_that_do_nothing_keeps_the_digest(play, connector):
    settings = [f"instances.{side}.args.kv-transfer-config.kv_connector={connector}" for side in ("prefill", "decode")]
    skipping = play("pd-mooncake", *settings, "workload.verify=0", runner="light")
    looping = play("pd-mooncake", *settings, "workload.verify=0", "mocks.runner=ascendsim.mocks:LightRunner")
    assert_passes(skipping)
    assert skipping.digest == looping.digest


@pytest.fixture
def deep_model(write):
    config = PRESETS[load("single").model]["config"] | {"num_hidden_layers": 5}
    return f"model={write(json.dumps(config), 'deep/config.json').parent}"


@pytest.mark.parametrize(
    "_",
    [on("0.35.0rc1"), *(on(name, slow=True) for name in ("0.13.0", "0.23.0", "0.26.0rc1", "0.30.0rc2"))],
)
def test_a_shortened_start_serves_every_batch_that_the_workload_can_make(_, play, deep_model):
    graphs = "instances.server.args.compilation-config={cudagraph_mode: FULL_DECODE_ONLY}"
    report = play("single", deep_model, graphs, "workload={requests: 9, input_tokens: 20, output_tokens: 30}")
    assert_passes(report, 9)
    assert any(SHORTENED in note for note in report.notes)


@pytest.mark.target("0.26.0rc1", group="copies")
def test_a_shortened_start_still_finds_a_layer_that_fails_at_one_batch_size(play, deep_model, copy_of):
    line = "        assert output is not None"
    edit(
        (checkout := copy_of("0.26.0rc1")) / "vllm_ascend/attention/attention_v1.py",
        line,
        f"        {{}}[len(query)] if len(query) == 72 else None\n{line}",
    )
    report = play("single", deep_model, "workload={requests: 1, input_tokens: 20}", on=checkout)
    assert errors(report) == ["start"]
    assert any(SHORTENED in note for note in report.notes)


@pytest.mark.target("0.35.0rc1")
def test_a_step_whose_tokens_are_all_held_sends_nothing(play):
    report = play("single", LONG, runner="light")
    assert_passes(report, 40)
    assert max(socket.messages for socket in report.sockets) < 200  # There are over 300 steps.
