import pytest
from outcomes import assert_passes, errors

from ascendsim import events
from ascendsim.targets.catalog import DEFAULT_TARGET

pytestmark = pytest.mark.target(DEFAULT_TARGET)


@pytest.mark.parametrize(
    ("fault", "completed"),
    [
        *((f"{{kind: abort, request: 2, during: {when}}}", 7) for when in ("queued", "prefill", "kv-load", "decode")),
        ("{kind: abort, request: 2, during: handoff, after: 0.001}", 7),
        ("{kind: transfer-error, nth: 1}", 7),
        ("{kind: transfer-partial, nth: 1}", 7),
        ("{kind: thread-switches, chance: 0.5}", 8),
        ("{kind: transfer-delay, nth: 1, seconds: 20}", 8),
    ],
)
def test_a_fault_that_the_target_handles_costs_at_most_its_own_request(play, fault, completed):
    report = play("pd-mooncake", f"faults=[{fault}]", runner="light")
    assert_passes(report, completed)
    assert not [note for note in report.notes if "fault" in note]


@pytest.mark.parametrize("instance", ["prefill", "decode"])
def test_the_requests_of_a_killed_instance_are_excused(play, instance):
    fault = f"faults=[{{kind: kill, instance: {instance}, at: 1.5}}]"
    report = play("pd-mooncake", "workload.rate=2", fault, runner="light")
    assert errors(report) == []
    assert 0 < report.metrics["failed"] < 8


def test_a_restarted_instance_serves_again(play):
    arrivals = ", ".join(f"{{at: {at}, input_tokens: 300, output_tokens: 2}}" for at in (0, 1.5, 60))
    fault = "faults=[{kind: kill, instance: prefill, at: 1, restart_after: 1}]"
    assert_passes(play("pd-mooncake", f"workload={{arrivals: [{arrivals}]}}", fault, runner="light"), 2)


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        ("{kind: slow-worker, instance: decode, at: 0, seconds: 9, factor: 1000}", 1),
        ("{kind: partition, instance: decode, at: 0, seconds: 0.5}", 0.5),
        ("{kind: connection-reset}", 1),
    ],
)
def test_a_fault_holds_requests_up(play, fault, seconds):
    report = play("pd-mooncake", "instances.decode.host=node1", f"faults=[{fault}]", runner="light")
    assert (errors(report), report.metrics["duration"] > seconds) == ([], True)


@pytest.mark.parametrize(
    ("fault", "failed"),
    [
        ("{kind: store-write-error}", "pool-write"),
        ("{kind: store-full, at: 0, seconds: 9}", "pool-write"),
        ("{kind: store-evict}", "pool-read"),
    ],
)
def test_a_pools_fault_fails_its_call_and_is_no_finding(play, fault, failed):
    log = []
    assert errors(play("kv-pool", f"faults=[{fault}]", runner="light", observers=(log.append,))) == []
    assert {event.kind for event in log if isinstance(event, events.MoveEnded) and not event.ok} == {failed}


def test_a_failed_pool_read_fails_its_request(play):
    assert_passes(play("kv-pool", "faults=[{kind: store-error, nth: 1}]", runner="light"), 5)


def test_and_one_that_arrives_in_time_to_share_its_blocks(play):
    request = "{{at: {}, via: [{}], input_tokens: 140, output_tokens: 3, shared_prefix_tokens: 128}}".format
    log, arrivals = [], f"{request(0, 'first')}, {request(1, 'second')}, {request(1.0025, 'second')}"
    changes = f"workload={{arrivals: [{arrivals}, {request(2, 'second')}]}}", "faults=[{kind: store-error}]"
    assert errors(play("kv-pool", *changes, runner="light", observers=(log.append,))) == []
    assert {event.request for event in log if isinstance(event, events.RequestTouched)} == {1, 2}


@pytest.mark.target("0.26.0rc1")
def test_an_abort_during_an_asynchronous_load_is_mishandled_by_this_release(play):
    asynchronous = "instances.second.args.kv-transfer-config.kv_connector_extra_config.load_async=true"
    fault = "faults=[{kind: abort, request: 1, during: kv-load}]"
    assert_passes(play("kv-pool", asynchronous, runner="light"))
    assert errors(play("kv-pool", asynchronous, fault, runner="light")) == ["leak"]


def test_a_fault_that_never_fires_is_noted(play):
    report = play("single", "faults=[{kind: transfer-error}]", runner="light")
    assert report.notes == [
        "1 planned 'transfer-error' fault(s) did not fire, because the run never reached that point."
    ]


def test_a_run_is_a_function_of_its_seed(play):
    first, again, other = (play("pd-mooncake", runner="light", seed=seed).digest for seed in (1, 1, 2))
    assert first == again != other
