import json

import pytest
from outcomes import assert_passes, edit, errors, finding, on

from ascendsim import load
from ascendsim.replay.options import Options
from ascendsim.report.output.files import ReportFiles
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.timing.bubble import bubble

ARGS = "instances.server.args"
OLD = "0.26.0rc1"


@pytest.fixture
def account(target, servers_for):
    def account(*overrides, on=None, against=None, pool=None, **options):
        scenario = load("decode-bubble", overrides=["model=qwen3-tiny", *overrides])
        return bubble(
            scenario,
            Options(str(on or target), **options),
            against and str(against),
            servers_for(pool or target),
            tries_syncs=False,
        )

    return account


@pytest.mark.target("0.11.0rc1")
@pytest.mark.releases
def test_input_ids_that_were_prepared_twice(account):
    report = account(against="0.11.0rc0")
    assert_passes(report)
    removed = {(each.kind, each.op): (each.count, each.function) for each in report.changes}
    assert removed["h2d_copies", "copy"] == removed["host_ops", "index_select"] == (-1, "_prepare_inputs")
    assert report.per_step["bubble_ms"] < report.against["bubble_ms"]
    assert "repeated" not in [hint.kind for hint in report.hints]
    assert [hint.kind for hint in account(on="0.11.0rc0").hints].count("repeated") == 2


@pytest.mark.parametrize("_", [on("0.20.2rc1", slow=True)])
def test_a_sync_before_each_piece_of_a_graph(account, _):
    report = account(f"{ARGS}.compilation-config.cudagraph_mode=PIECEWISE", against="0.19.1rc1")
    [sync] = [each for each in report.changes if each.kind == "syncs"]
    assert (sync.count < -1, sync.source) == (True, "torch.npu.current_stream().synchronize()")
    assert sync.where.startswith("vllm_ascend/compilation/acl_graph.py:")


@pytest.mark.parametrize("_", [on("0.29.0rc1", slow=True)])
def test_a_deep_copy_in_the_first_decode_step_of_a_pipeline(account, _):
    chunked = f"{ARGS}.max-num-batched-tokens=128", "workload.input_tokens=500", "workload.concurrency=1"
    report = account(f"{ARGS}.pipeline-parallel-size=2", *chunked, against="0.28.0rc1")
    [step] = [each for each in report.other_steps if each.kind == "first decode"]
    largest = min((each for each in step.changes if each.kind == "python_lines"), key=lambda each: each.count)
    assert "deepcopy(" in largest.source


@pytest.mark.parametrize("_", [on(OLD, slow=True), on("0.35.0rc1")])
@pytest.mark.releases
def test_async_scheduling_and_graphs_each_shrink_the_bubble(account, _):
    model = "model=qwen3-8b"  # a small one leaves the device no work for the host's to overlap
    default = account(model)
    assert sum(default.phases_ms.values()) == pytest.approx(default.per_step["bubble_ms"])
    for kind in ("h2d_copies", "syncs", "device_ops", "host_ops"):
        assert sum(site.count for site in default.sites if site.kind == kind) == default.per_step[kind] > 0
    for flag in ("async-scheduling=false", "enforce-eager=true"):
        assert default.per_step["bubble_ms"] < account(model, f"{ARGS}.{flag}").per_step["bubble_ms"]


@pytest.mark.target(DEFAULT_TARGET)
def test_a_slow_device_hides_the_host_and_a_free_host_leaves_no_bubble(account, write):
    usual = account().per_step["bubble_ms"]
    slow, free = (
        write(f"base: 910b3\n{line}", f"{line[0]}.yaml") for line in ("memory_efficiency: 0.005", "host_scale: 0")
    )
    assert account(f"device={slow}").per_step["bubble_ms"] < usual / 2
    assert account(f"device={free}").per_step["bubble_ms"] == 0


@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.releases
def test_a_target_against_itself_shows_no_difference(account, target):
    report = account(against=target)
    assert (report.findings, report.changes) == ([], [])
    assert report.against == {"target": target, **report.per_step}
    assert not [note for note in report.notes if "behaviour" in note]


@pytest.mark.target(OLD, group="copies")
@pytest.mark.releases
def test_one_more_item_breaks_the_budget_at_its_line(account, copy_of, target):
    copy, anchor = copy_of(target), "        self.log_memory_stats()\n"
    worker = copy / "vllm_ascend/worker/worker.py"
    edit(worker, anchor, anchor + "        torch.ones(1, device=self.device).item()\n")
    line = next(number for number, text in enumerate(worker.read_text().splitlines(), 1) if "device).item()" in text)
    budget = f"budget.syncs={account().per_step['syncs']}"
    assert_passes(account(budget))
    report = account(budget, on=copy)
    assert (errors(report), finding(report, "budget").where) == (["budget"], f"vllm_ascend/worker/worker.py:{line}")
    assert ("early-sync", f"vllm_ascend/worker/worker.py:{line} in execute_model") in [
        (h.kind, h.where) for h in report.hints
    ]


@pytest.mark.target("0.11.0rc1")
@pytest.mark.releases
def test_a_cache_that_a_connector_only_step_makes_stale_is_a_change_of_behaviour(account, copy_of, target):
    copy = copy_of(target)
    original = "    if model_instance is None:\n        return False\n\n    global _HAS_LAYER_IDX\n"
    stale = "    global _HAS_LAYER_IDX\n    if model_instance is None:\n        _HAS_LAYER_IDX = False\n"
    edit(copy / "vllm_ascend/utils.py", original, stale)
    message = finding(account(on=copy, against=target), "behaviour").message
    assert "layer_idx is None" in message
    assert "connector-only" in message


@pytest.mark.target(DEFAULT_TARGET)
def test_a_trace_has_both_lanes_and_the_hand_offs_and_changes_nothing(play, tmp_path):
    files = ReportFiles(None, None, tmp_path / "trace")
    traced, trace = Options().recorded(files), files.traced
    report = play("pd-mooncake", runner="light", watch=traced.watch, observers=traced.observers)
    assert report.digest == play("pd-mooncake", runner="light").digest
    records = json.loads(trace.text("estimated"))["traceEvents"]
    assert {"engine host", "engine device"} <= {
        each["args"]["name"] for each in records if each["name"] == "thread_name"
    }
    assert [each["ph"] for each in records if each["name"] == "hand-off"] == ["s", "f"] * 8


@pytest.mark.parametrize(
    "model",
    [on("0.35.0rc1", "hybrid-tiny"), *(on("0.35.0rc1", name, slow=True) for name in ("moe-tiny", "sparse-tiny"))],
)
def test_a_model_with_experts_or_states_has_a_bubble_too(account, model):
    report = account(f"model={model}")
    assert_passes(report)
    assert report.per_step["device_ops"] > 0
    assert 0 < report.per_step["bubble_ms"] < report.per_step["step_ms"]
