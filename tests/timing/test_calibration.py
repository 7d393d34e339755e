import json
from dataclasses import replace

import pytest
from command import ascendsim
from outcomes import assert_passes, errors

from ascendsim import AscendsimError, load
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.scenario.devices import find_device
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.timing import calibration

RESULT = {"completed": 10, "total_input_tokens": 5000, "total_output_tokens": 90, "mean_ttft_ms": 9, "mean_tpot_ms": 1}
SERVER = "model: qwen3-8b\nrunner: light\ninstances: {a: {args: {max-model-len: 4096}}}\n"


def test_a_scenario_without_a_workload_takes_the_benchmarks(write):
    workload = calibration.workload_of(
        load(write(SERVER)), RESULT | {"request_rate": "inf", "max_concurrency": 2}
    ).workload
    assert (workload.requests, workload.input_tokens, workload.rate, workload.concurrency) == (10, (500, 500), None, 2)


def test_another_workload_than_the_benchmarks_is_refused(write):
    with pytest.raises(AscendsimError, match="its input_tokens is 50, and the benchmark's was 500"):
        calibration.workload_of(load(write(SERVER + "workload: {input_tokens: 50, output_tokens: 9}")), RESULT)


@pytest.mark.parametrize("content", ["", "[]", json.dumps(RESULT | {"completed": 0}), json.dumps(RESULT) * 2])
def test_what_is_no_single_result_is_refused(write, content):
    with pytest.raises(AscendsimError, match=r"result\.json"):
        calibration.read_benchmark(write(content, "result.json"))


@pytest.mark.releases
@pytest.mark.target(DEFAULT_TARGET)
def test_a_fit_finds_the_figures_that_made_the_measurement(write, target, servers_for):
    scenario = load(
        write(SERVER + "workload: {requests: 12, input_tokens: 1000, output_tokens: 30, rate: 2, verify: 0}")
    )
    start, options, servers = find_device(scenario), Options(target), servers_for(target)
    truth = replace(start, memory_efficiency=0.45, compute_efficiency=0.5, api_ms=40)
    result = replay(scenario, replace(options, device=truth), servers).metrics
    fitted = calibration.fit_benchmark(scenario, result, start, options, servers).profile
    assert (fitted.memory_efficiency, fitted.compute_efficiency, fitted.api_ms) == pytest.approx(
        (0.45, 0.5, 40), rel=0.15
    )
    assert replay(scenario, replace(options, device=fitted), servers).timing == "calibrated"


@pytest.mark.target(DEFAULT_TARGET)
def test_the_hosts_costs_are_scaled_to_a_recorded_bubble(target, servers_for):
    scenario = load("decode-bubble", overrides=["runner=light"])
    fit = calibration.fit_host(scenario, 5, find_device(scenario), Options(target), servers_for(target))
    assert (fit.after["bubble_ms"], fit.profile.fitted_to) == (pytest.approx(5, rel=0.01), ("profile",))


@pytest.mark.target(DEFAULT_TARGET)
def test_the_kv_blocks_follow_from_the_memory_settings(play):
    def blocks(share):
        settings = "model=qwen2.5-14b", f"instances.server.args.gpu-memory-utilization={share}", "workload.requests=1"
        return play("single", *settings, runner="light").kv_blocks["server"]

    block_bytes = 128 * 48 * 2 * 8 * 128 * 2
    assert blocks(0.7) - blocks(0.6) == pytest.approx(
        0.1 * find_device(load("single")).usable_bytes / block_bytes, abs=1
    )


@pytest.mark.target(DEFAULT_TARGET)
def test_a_sampled_run_passes_and_still_sees_wrong_kv(play):
    assert_passes(play("kv-pool", "workload.verify=0.4", runner="light"))
    assert errors(
        play("pd-mooncake", "workload.verify=0.4", "mocks.transfer=own_mocks:SkipsASegment", runner="light")
    ) == ["wrong-kv"]


@pytest.mark.target(DEFAULT_TARGET)
def test_a_trace_replays_and_its_long_requests_are_rejected(play, write):
    trace = write("Timestamp,Request tokens,Response tokens\n0,100,5\n1,9000,5\n2,200,5\n", "t.csv")
    metrics = play("single", f"workload={{trace: {trace}}}", runner="light").metrics
    assert (metrics["completed"], metrics["rejected"], round(metrics["duration"])) == (2, 1, 2)


@pytest.mark.target(DEFAULT_TARGET, group="cli")
@pytest.mark.releases
def test_the_command_saves_the_profile_and_reports_the_fit_as_json(write, target, tmp_path):
    result = RESULT | {"completed": 2, "total_input_tokens": 200, "total_output_tokens": 8}
    files = "--measured", write(json.dumps(result), "r.json"), "--save", tmp_path / "d.yaml", "--json", tmp_path / "f"
    assert ascendsim("calibrate", write("instances: {a: {}}"), "--target", target, *files).returncode == 0
    report, saved = (
        json.loads((tmp_path / "f").read_text()),
        find_device(load(write("instances: {a: {}}\ndevice: d.yaml"))),
    )
    assert report["figures"]["api_ms"]["after"] == pytest.approx(saved.api_ms, rel=1e-3)
    assert (report["fitted_to"], report["metrics"]["mean_ttft_ms"]["measured"]) == (["benchmark"], 9)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"failed": 2}, "requests failed"),
        ({"ramp_up_strategy": "linear"}, "ramped up"),
        ({"request_rate": 2, "burstiness": 0.5}, "burstiness"),
    ],
)
def test_a_benchmark_that_no_scenario_repeats_is_refused(write, more, words):
    """Source: the keys that vLLM's benchmarks/serve.py writes."""
    assert calibration.read_benchmark(write(json.dumps(RESULT | {"failed": 0, "burstiness": 1.0}), "plain.json"))
    with pytest.raises(AscendsimError, match=words):
        calibration.read_benchmark(write(json.dumps(RESULT | more), "result.json"))


@pytest.mark.target(DEFAULT_TARGET)
def test_the_capacity_is_that_of_the_models_size(play):
    settings = "model=qwen2.5-14b", "instances.server.args.max-model-len=4096", "workload.requests=1"
    report = play("single", *settings, runner="light")
    capacity = report.capacity["server"]
    assert capacity.weights_bytes / 2**30 == pytest.approx(27.535, rel=0.01)  # from a real server's log
    assert capacity.kv_tokens == pytest.approx(128 * report.kv_blocks["server"], abs=128)
    assert capacity.kv_bytes == pytest.approx(capacity.kv_tokens * 48 * 2 * 8 * 128 * 2, rel=0.01)
    assert capacity.concurrency == pytest.approx(capacity.kv_tokens / 4096, rel=0.001)
