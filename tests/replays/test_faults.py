import pytest
from outcomes import assert_passes, errors

pytestmark = pytest.mark.target("0.26.0rc1")


@pytest.mark.parametrize(
    ("fault", "completed"),
    [
        *((f"{{kind: abort, request: 2, during: {when}}}", 7) for when in ("queued", "prefill", "kv-load", "decode")),
        ("{kind: transfer-error, nth: 1}", 7),
        ("{kind: transfer-delay, nth: 1, seconds: 20}", 8),
    ],
)
def test_a_fault_that_the_target_handles_costs_at_most_its_own_request(play, fault, completed):
    report = play("pd-mooncake", f"faults=[{fault}]", runner="light")
    assert_passes(report, completed)
    assert not report.notes


@pytest.mark.parametrize("instance", ["prefill", "decode"])
def test_the_requests_of_a_killed_instance_are_excused(play, instance):
    fault = f"faults=[{{kind: kill, instance: {instance}, at: 1.5}}]"
    report = play("pd-mooncake", "workload.rate=2", fault, runner="light")
    assert errors(report) == []
    assert 0 < report.metrics["failed"] < 8


def test_a_failed_pool_read_fails_its_request(play):
    assert_passes(play("kv-pool", "faults=[{kind: store-error, nth: 1}]", runner="light"), 5)


def test_an_abort_during_an_asynchronous_load_is_mishandled_by_this_release(play):
    asynchronous = "instances.second.args.kv-transfer-config.kv_connector_extra_config.load_async=true"
    fault = "faults=[{kind: abort, request: 1, during: kv-load}]"
    assert_passes(play("kv-pool", asynchronous, runner="light"))
    assert errors(play("kv-pool", asynchronous, fault, runner="light")) == ["leak"]


def test_a_fault_that_never_fires_is_noted(play):
    report = play("single", "faults=[{kind: transfer-error}]", runner="light")
    assert report.notes == ["1 planned 'transfer-error' fault(s) found no moment to fire."]


def test_a_run_is_a_function_of_its_seed(play):
    first, again, other = (play("pd-mooncake", runner="light", seed=seed).digest for seed in (1, 1, 2))
    assert first == again != other
