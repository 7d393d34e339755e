import pytest
from outcomes import errors

from ascendsim import load
from ascendsim.replay.options import Options
from ascendsim.report.comparing.backends import compared
from ascendsim.scenario.loading import bundled
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.timing.bubble import bubble

pytestmark = pytest.mark.cpu


def on_its_target(name, target=None, failing=()):
    target = target or load(name).target or DEFAULT_TARGET
    marks = pytest.mark.target(target, group=f"cpu-{target}")
    return pytest.param(name, list(failing), marks=marks, id=f"{target}-{name}")


@pytest.mark.parametrize(
    ("name", "failing"),
    [
        *(on_its_target(name) for name in bundled() if not load(name).matrix),
        on_its_target("ec-both", "0.25.1rc1", ["start"]),
    ],
)
def test_a_bundled_scenario_has_the_same_verdict_and_sockets(play, name, failing):
    real = play(name, backend="cpu")
    assert errors(real) == failing
    assert compared(real, play(name)).comparison.differences == []


@pytest.mark.target("0.26.0rc1", group="cpu-0.26.0rc1")
def test_an_abort_and_a_kill_cost_only_the_requests_that_they_touch(play):
    faults = "faults=[{kind: abort, request: 0, during: decode}, {kind: kill, instance: prefill, at: 60}]"
    report = play("pd-mooncake", faults, "workload={requests: 3, input_tokens: 200}", backend="cpu")
    assert (errors(report), report.metrics["completed"]) == ([], 2)
    assert not [note for note in report.notes if "did not fire" in note]


@pytest.mark.target("0.26.0rc1", group="cpu-0.26.0rc1")
def test_kv_follows_a_real_transfer_from_two_prefill_ranks(play):
    sizes = "kv-transfer-config.kv_connector_extra_config.prefill.tp_size=2"
    ranks = [f"instances.{name}.args.{sizes}" for name in ("prefill", "decode")]
    ranks.append("instances.prefill.args.tensor-parallel-size=2")
    report = play("pd-mooncake", *ranks, "workload.requests=2", backend="cpu")
    assert (errors(report), report.metrics["completed"]) == ([], 2)


@pytest.mark.target("0.26.0rc1", group="cpu-0.26.0rc1")
def test_a_bubble_is_read_from_the_devices_profiler(target, servers_for):
    scenario = load("decode-bubble", overrides=["model=qwen3-tiny"])
    report = bubble(scenario, Options(target, backend="cpu"), None, servers_for(target))
    assert (errors(report), report.timing) == ([], "measured")
    assert 0 < report.per_step["bubble_ms"] < report.per_step["step_ms"]
