import re

import pytest
from outcomes import assert_passes, errors, finding

from ascendsim.targets.catalog import DEFAULT_TARGET

pytestmark = pytest.mark.target(DEFAULT_TARGET)
SAME_LOOKUP_PORT = 'instances.second.args.kv-transfer-config.kv_connector_extra_config.lookup_rpc_port="1"'


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("tensor-parallel-size=2", "tensor parallel size"),
        ("no-such-flag=1", "unrecognized arguments: --no-such-flag"),
        ("max-model-len=1000000", "max_model_len"),
        ("kv-transfer-config.kv_connector=Nonesuch", "Nonesuch"),
    ],
)
def test_what_the_target_rejects_on_purpose_is_refused_in_its_own_words(play, override, words):
    report = play("pd-mooncake", f"instances.prefill.args.{override}", runner="light")
    assert report.verdict == "refused"
    assert words in finding(report, "start").message


def test_two_instances_cannot_share_a_lookup_path(play):
    message = finding(play("kv-pool", SAME_LOOKUP_PORT, runner="light"), "address").message
    assert "first" in message
    assert "second" in message


@pytest.mark.parametrize("apart", ["host=other", "container=other"])
def test_unless_they_are_apart(play, apart):
    assert_passes(play("kv-pool", SAME_LOOKUP_PORT, f"instances.second.{apart}", runner="light"))


@pytest.mark.parametrize(
    ("setting", "check", "words"),
    [("args.port=9", "address", ":9"), ("env.ASCEND_RT_VISIBLE_DEVICES=3", "start", "memory")],
)
def test_two_instances_cannot_share_an_http_port_or_a_whole_device(play, setting, check, words):
    report = play("kv-pool", f"instances.first.{setting}", f"instances.second.{setting}", runner="light")
    assert words in finding(report, check).message


@pytest.mark.target("0.26.0rc1")
def test_a_pool_is_useless_without_a_common_hash_seed(play):
    unset = (f"instances.{name}.env.PYTHONHASHSEED=null" for name in ("first", "second"))
    assert errors(play("kv-pool", *unset, runner="light")) == ["no-reuse"]


def test_requests_that_are_too_long_are_counted(play):
    report = play("single", "instances.server.args.max-model-len=500", runner="light")
    assert report.verdict == "pass"
    assert 0 < report.metrics["rejected"] == 8 - report.metrics["completed"]


def two_producers(second_port, host):
    sizes = "{prefill: {dp_size: 1, tp_size: 2}, decode: {dp_size: 1, tp_size: 1}}"
    config = f"kv_connector: MooncakeConnectorV1, kv_role: kv_producer, kv_connector_extra_config: {sizes}"
    for name, at, port in (("prefill", "node0", 36000), ("second", host, second_port)):
        args = f"tensor-parallel-size: 2, kv-transfer-config: {{{config}, kv_port: {port}}}"
        yield f"instances.{name}={{host: {at}, args: {{{args}}}}}"


@pytest.mark.parametrize(
    ("port", "host", "clash"), [(36001, "node0", True), (36002, "node0", False), (36001, "b", False)]
)
def test_port_ranges_overlap_through_tensor_parallelism(play, port, host, clash):
    decode = "instances.decode.args.kv-transfer-config.kv_connector_extra_config.prefill.tp_size=2"
    report = play("pd-mooncake", *two_producers(port, host), decode, runner="light")
    if clash:
        assert {"prefill (worker1)", "second (worker0)"} == set(
            re.findall(r"\w+ \(\w+\)", finding(report, "address").message)
        )
    else:
        assert_passes(report)


def test_a_misspelt_key_is_a_warning_that_names_the_right_one(play):
    report = play(
        "kv-pool", "instances.first.args.kv-transfer-config.kv_connector_extra_config.load_asnyc=true", runner="light"
    )
    assert_passes(report)
    assert finding(report, "unread-key").message.endswith("'load_async'")


def test_a_port_in_mooncakes_own_range_is_a_warning(play):
    report = play("pd-mooncake", "instances.prefill.args.kv-transfer-config.kv_port=20050", runner="light")
    assert_passes(report)
    assert "20000-20100" in finding(report, "reserved-port").message
