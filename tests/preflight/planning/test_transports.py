"""Scripts are held against the Mooncake and the transport that they would really have."""

import json

import pytest
from launch_scripts import DECODE, HOST, POOL_CONFIG, PREFILL, WITHIN_HIXL, pool
from outcomes import assert_passes, errors, on

from ascendsim import load
from ascendsim.preflight.judging import judge
from ascendsim.replay.options import Options
from ascendsim.scenario.saving import scenario_text
from ascendsim.targets.catalog import DEFAULT_TARGET

POOL = f"{HOST}export PYTHONHASHSEED=0\necho '{POOL_CONFIG}' > /srv/mooncake.json\n{pool(0)}{pool(1)}"
WITHOUT_ROCE = POOL.replace("HCCL_INTRA_ROCE_ENABLE=1 ", "")
EXTRA = "args.kv-transfer-config.kv_connector_extra_config"


def test_a_saved_script_still_runs_as_written(plan, write):
    assert load(write(scenario_text(plan(WITHOUT_ROCE).scenario))).as_written


def test_fabric_memory_means_an_a3(plan):
    assert plan(f"export ASCEND_ENABLE_USE_FABRIC_MEM=1\n{WITHOUT_ROCE}").scenario.device == "a3"
    assert plan(f"export ASCEND_ENABLE_USE_FABRIC_MEM=0\n{WITHOUT_ROCE}").scenario.device == "910b3"


@pytest.mark.parametrize(("start", "version"), [("", "0.3.13.post1"), ("# ", None)])
def test_a_script_may_install_another_mooncake(plan, start, version):
    install = f"{start}pip install -U mooncake-transfer-engine-npu==0.3.13.post1\n"
    assert plan(install + POOL).scenario.mooncake == version


@pytest.mark.target(DEFAULT_TARGET)
def test_a_pool_on_an_a2_fails_without_roce_and_the_remedy_says_so(plan, target, servers_for):
    report = judge(plan(WITHOUT_ROCE), Options(target, runner="light"), servers_for(target))[0]
    failures = [each for each in report.findings if each.severity == "error"]
    assert "pool-over-hccs" in [each.code for each in failures]
    assert all("Export HCCL_INTRA_ROCE_ENABLE=1" in each.remedy for each in failures)


@pytest.mark.parametrize("_", [on("0.26.0rc1", slow=True)])
def test_a_small_model_with_default_memory_passes_with_a_warning(plan, target, servers_for, _):
    report = judge(
        plan((HOST + PREFILL + DECODE).replace(WITHIN_HIXL, "")), Options(target, runner="light"), servers_for(target)
    )[0]
    assert_passes(report)
    assert {each.code for each in report.findings} == {"too-much-registered"}


@pytest.mark.parametrize("_", [on("0.35.0rc1", slow=True)])
def test_a_310p_has_no_mooncake(play, _):
    """Source: vllm-ascend's Dockerfile.310p."""
    report = play("pd-mooncake", "device=310p3", runner="light")
    assert errors(report) == ["start", "start"]
    assert "No module named 'mooncake'" in report.findings[0].details.error


@pytest.mark.parametrize("_", [on("0.30.0rc2", slow=True)])
def test_a_layerwise_pool_needs_a_newer_mooncake_than_this_image_has(play, _):
    """Source: its Dockerfile has 0.3.11.post1, whose store_py.cpp has no sessions."""
    settings = [f"instances.first.{EXTRA}.use_layerwise=true", f"instances.second.{EXTRA}.use_layerwise=true"]
    settings += [f"instances.{name}.args.enforce-eager=true" for name in ("first", "second")]
    report = play("kv-pool", *settings, runner="light")
    assert errors(report) == ["start", "start"]
    assert any("Mooncake 0.3.11.post1 lacks a call" in note for note in report.notes)
    assert_passes(play("kv-pool", *settings, "mooncake=0.3.13", runner="light"))


@pytest.mark.parametrize("_", [on("0.30.0rc2", slow=True)])
def test_a_tenant_needs_a_newer_mooncake_than_this_image_has(plan, target, servers_for, _):
    script = POOL.replace(POOL_CONFIG, json.dumps(json.loads(POOL_CONFIG) | {"tenant_id": "team"}))
    report = judge(plan(script), Options(target, runner="light"), servers_for(target))[0]
    assert errors(report) == ["start", "start"]
    assert "tenant_id" in report.findings[0].details.error


@pytest.mark.parametrize("_", [on("0.30.0rc2", slow=True)])
def test_a_scheduler_and_a_worker_may_each_open_an_engine_in_one_process(play, _):
    config = json.dumps({"ASCEND_GLOBAL_RESOURCE_CONFIG": json.dumps({"comm_resource_config.qos": 1})})
    assert_passes(play("kv-pool", f"instances.first.env={config}", f"instances.second.env={config}", runner="light"))
