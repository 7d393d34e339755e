"""Two bugs of published releases, their fixes, and fixes that go only half way."""

import pytest
from outcomes import assert_passes, edit, errors, finding, on

NO_LOAD = "instances.decode.args.kv-transfer-config.kv_connector_extra_config.consumer_is_to_load=false"


def decode_sockets(report):
    return [(s.type, s.messages) for s in report.sockets if s.instance == "decode" and s.type != "HTTP"]


@pytest.mark.target("0.25.1rc1")
@pytest.mark.parametrize("runner", ["real", "light"])
@pytest.mark.releases
def test_ec_both_does_not_start_before_its_fix(play, runner):
    report = play("ec-both", runner=runner)
    assert (report.verdict, errors(report)) == ("fail", ["start"])


@pytest.mark.parametrize("_", [on("0.26.0rc1"), on("0.35.0rc1")])
def test_ec_both_serves_after_its_fix(play, _):
    assert_passes(play("ec-both"))


@pytest.mark.target("0.26.0rc1", group="copies")
@pytest.mark.parametrize(("occurrence", "check"), [(0, "crash"), (1, "start")], ids=["execute", "kv-cache-spec"])
@pytest.mark.releases
def test_either_half_of_the_ec_both_fix_is_not_enough(play, copy_of, target, occurrence, check):
    copy = copy_of(target)
    fixed = "if has_ec_transfer() and not get_ec_transfer().is_consumer:"
    broken = "if has_ec_transfer() and get_ec_transfer().is_producer:"
    edit(copy / "vllm_ascend/worker/model_runner_v1.py", fixed, broken, occurrence)
    assert errors(play("ec-both", on=copy, runner="light")) == errors(report := play("ec-both", on=copy))
    assert (report.verdict, errors(report)) == ("fail", [check])


@pytest.mark.target("0.12.0rc1")
@pytest.mark.parametrize("runner", ["real", "light"])
def test_a_loading_consumer_crashes_without_its_lookup_client(play, runner):
    report = play("pool-consumer-load", runner=runner)
    assert errors(report) == {"real": ["crash", "race"], "light": ["crash"]}[runner]
    assert finding(report, "crash").where == "vllm_ascend/distributed/kvpool/pool_scheduler.py:78"
    assert report.findings[0].check == {"real": "race", "light": "crash"}[runner]  # The race on KV came first.


@pytest.mark.parametrize("_", [on("0.13.0", slow=True), on("0.26.0rc1")])
def test_a_loading_consumer_serves_after_the_fix(play, _):
    report = play("pool-consumer-load")
    assert_passes(report)
    assert not [each for each in report.findings if each.check != "growth"]


@pytest.mark.target("0.26.0rc1")
def test_the_fix_leaves_a_consumer_that_does_not_load_with_an_unused_socket(play):
    report = play("pool-consumer-load", NO_LOAD)
    assert_passes(report)
    assert finding(report, "unused-socket").instance == "decode"
    assert decode_sockets(report) == [("REP", 0)]


@pytest.mark.target("0.12.0rc1")
def test_before_the_fix_that_consumer_opens_no_socket(play):
    report = play("pool-consumer-load", NO_LOAD, runner="light")
    assert_passes(report)
    assert (report.findings, decode_sockets(report)) == ([], [])


@pytest.mark.target("0.12.0rc1", group="copies")
@pytest.mark.releases
def test_a_lookup_client_without_its_server_hangs(play, copy_of, target):
    copy = copy_of(target)
    edit(copy / "vllm_ascend/distributed/kvpool/pool_scheduler.py", ' if self.kv_role != "kv_consumer" else None', "")
    report = play("pool-consumer-load", on=copy, runner="light")
    assert errors(report) == ["address", "hang"]
    assert "pool_scheduler.py" in finding(report, "hang").where


@pytest.mark.target("0.25.1rc1")
@pytest.mark.releases
def test_the_role_matrix_turns_up_ec_both(cells):
    failed = {name: errors(cell) for name, cell in cells("ECExampleConnector/*e-pd").items() if cell.verdict != "pass"}
    assert failed == {"ECExampleConnector/ec_both/layout=e-pd": ["start", "start"]}


@pytest.mark.target("0.12.0rc1")
def test_the_role_matrix_turns_up_the_consumers_crash(cells):
    plain, loading = cells("AscendStoreConnector/kv_consumer/backend=mooncake,mode=sync,*").values()
    assert_passes(plain)
    assert finding(loading, "crash").where.endswith("pool_scheduler.py:78")
