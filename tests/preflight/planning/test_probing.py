"""What a check sends, and what it tries after a crash."""

import json

import pytest
from launch_scripts import DECODE, PREFILL, pool, serve
from outcomes import assert_passes, edit

from ascendsim import events
from ascendsim.preflight.alternatives import with_alternatives
from ascendsim.preflight.judging import judge
from ascendsim.replay.options import Options
from ascendsim.targets.catalog import DEFAULT_TARGET

OLD = "0.26.0rc1"


def encoder_script(role, index, folder="/srv/images"):
    config = {"ec_connector": "ECExampleConnector", "ec_role": role}
    config |= {"ec_connector_extra_config": {"shared_storage_path": folder}}
    start = f"ASCEND_RT_VISIBLE_DEVICES={index} vllm serve qwen3-vl-tiny --port {8100 + index} --max-model-len 2048"
    return f"{start} --enforce-eager --no-enable-prefix-caching --ec-transfer-config '{json.dumps(config)}' &\n"


@pytest.mark.parametrize(
    ("flags", "longest", "is_cut"),
    [("", 40960, False), ("--max-model-len 300", 300, False), ("--max-num-batched-tokens 512", 12288, True)],
)
def test_the_last_request_is_the_longest_that_is_admitted_or_the_report_says_so(plan, flags, longest, is_cut):
    made = plan(f"vllm serve Qwen3-8B {flags}")
    totals = [each.input_tokens + each.output_tokens for each in made.scenario.workload.arrivals]
    assert (totals[-1], max(totals)) == (longest, longest)
    assert any("scale=full" in each for each in made.reading.unchecked) == is_cut


@pytest.mark.target(OLD)  # Its decode computes a preempted request's whole prompt again.
def test_a_check_has_a_second_turn_and_a_preemption_behind_the_real_proxy(plan, target, servers_for):
    seen = []
    report, _ = judge(
        plan(PREFILL + DECODE), Options(target, runner="light", observers=(seen.append,)), servers_for(target)
    )
    assert_passes(report)
    assert "the proxy" in {each.instance for each in report.sockets}
    assert [(each.kind, each.instance) for each in seen if isinstance(each, events.FaultInjected)] == [
        ("preempt", "decode")
    ]
    assert any(each.prefix.startswith("turn") for each in seen if isinstance(each, events.RequestArrived))
    # Only a preempted request makes decode compute a prompt.
    assert max(each.tokens for each in seen if isinstance(each, events.StepRan) and each.instance == "decode") > 100


@pytest.mark.releases
@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.parametrize(("folder", "verdict"), [("/srv/images", "pass"), ("/srv/other", "fail")])
def test_an_encoder_gets_images(plan, target, servers_for, folder, verdict):
    made = plan(encoder_script("ec_producer", 0) + encoder_script("ec_consumer", 1, folder))
    report, used = judge(made, Options(target, runner="light"), servers_for(target))
    assert (report.verdict, used.scenario.frontend) == (verdict, "real"), (report.findings, report.notes)
    assert [each.code for each in report.findings] == (["image-encoded-again"] if verdict == "fail" else [])


@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.releases
def test_the_stand_in_plays_a_proxy_that_the_target_lacks(plan, copy_of, target, servers_for):
    checkout = copy_of(target)
    (checkout / "examples").mkdir()
    report, used = judge(plan(PREFILL + DECODE), Options(str(checkout), runner="light"), servers_for(str(checkout)))
    assert (report.verdict, used.scenario.frontend) == ("pass", "stand-in")
    assert "it has no examples/" in report.notes[0]
    assert "the API server and upstream's proxy" in report.unchecked


@pytest.mark.releases
@pytest.mark.target(DEFAULT_TARGET)
def test_a_crash_names_the_switch_that_passes(plan, copy_of, target, servers_for):
    checkout = copy_of(target)
    [file] = checkout.rglob("ascend_store/pool_scheduler.py")
    edit(
        file,
        "    def build_connector_meta(",
        "    def build_connector_meta(self, *args):\n" + _CRASH + "    def _meta(",
    )
    made, options = plan("export PYTHONHASHSEED=0\n" + pool(0)), Options(str(checkout), runner="light")
    report = with_alternatives(*judge(made, options, servers_for(str(checkout))), options, servers_for(str(checkout)))
    assert report.findings[0].remedy.endswith('It passes with "load_async": true.')


_CRASH = "        assert self.load_async\n        return self._meta(*args)\n\n"


@pytest.mark.releases
@pytest.mark.target("0.12.0rc1")
def test_a_crash_names_the_release_that_passes(plan, target, servers_for):
    extra = {"lookup_rpc_port": "0", "consumer_is_to_load": True}
    made = plan(
        f"PYTHONHASHSEED=0 MOONCAKE_CONFIG_PATH=/m.json {serve(0, 'kv_consumer', 'AscendStoreConnector', extra)}"
    )
    options = Options(target, runner="light")
    report = with_alternatives(*judge(made, options, servers_for(target)), options, servers_for(target))
    assert "release 0.13.0" in report.findings[0].remedy.partition("It passes with")[2]
