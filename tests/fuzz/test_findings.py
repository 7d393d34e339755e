"""The scenarios of docs/findings.md do what the page says, on each release that they name."""

from pathlib import Path

import pytest
from outcomes import assert_passes, edit, errors, finding, on

from ascendsim import load
from ascendsim.matrix.running import builtin_cells, run_cells
from ascendsim.replay.options import Options

DOCS = Path(__file__).parents[2] / "docs"
FILES = sorted(DOCS.glob("findings/*.yaml"))
CASES = [
    pytest.param(file, checks, id=f"{file.stem}-{release}", marks=pytest.mark.target(release))
    for file in FILES
    for release, checks in load(file).expect.items()
]


def test_each_is_on_the_page():
    page = (DOCS / "findings.md").read_text()
    assert [file for file in FILES if f"(findings/{file.name})" in page] == FILES != []


@pytest.mark.releases
@pytest.mark.parametrize(("file", "checks"), CASES)
def test_it_replays(play, file, checks):
    report = play(file)
    assert (sorted(set(errors(report))), report.unsupported) == (sorted(checks), [])


KV = "distributed/kv_transfer/"
# Each has a scenario or a pattern for cells, the file, and what the page says to put in the place of its texts.
FIXES = {
    "dyntra-zeroing": (
        "dyntra-zeroing.yaml",
        "core/dyntra_lb_scheduler.py",
        {"num_lookahead_tokens=0,": "{} skip_zeroing_group_ids=self.connector.get_loaded_kv_cache_group_ids(request),"},
    ),
    "d2rh": (
        "MooncakeD2RHConnectorV1/kv_consumer*",
        f"{KV}kv_p2p/mooncake_d2rh_connector.py",
        {"self.engine_id = self._kv_transfer_config.engine_id": "{}; self._kv_cache_config = kv_cache_config"},
    ),
    "recurrent": (
        "MooncakeConnectorV1/kv_consumer/cache=recurrent",
        f"{KV}kv_p2p/mooncake_connector.py",
        {'"kv_cache_spec_type": type(kv_cache_spec).__name__': '{}.removeprefix("Legacy")'},
    ),
    "unequal": (
        "recurrent-unequal-tp.yaml",
        f"{KV}kv_p2p/mooncake_connector.py",
        {'"kv_cache_spec_type": type(kv_cache_spec).__name__': '{}.removeprefix("Legacy")'},
    ),
    "drafter": (
        "draft-pull-race.yaml",
        f"{KV}kv_p2p/mooncake/connector.py",
        {'does not save KV cache explicitly."""': "{}; __import__('torch').npu.current_stream().synchronize()"},
    ),
    "full": (
        "full-prefill-hangs.yaml",
        f"{KV}kv_p2p/mooncake/base_worker.py",
        {"if self.xfer_stats.is_empty():": "if False:"},
    ),
    "push": (
        "push-shared-prefix.yaml",
        f"{KV}kv_p2p/mooncake/push_worker.py",
        {"and request.num_computed_tokens\n": "and False\n"},
    ),
    "pipeline": (
        "pipeline-drafts.yaml",
        "worker/v2/model_runner.py",
        {'"KimiLinearForCausalLM",': '{} "Qwen3ForCausalLM",'},
    ),
    "sharded": (
        "pipeline-sharded-states.yaml",
        "patch/worker/patch_deepseek_v2.py",
        {
            "    if not pp_group.is_last_rank:\n": "{}        hidden_states, residual = "
            "_gather_sequence_parallel_states(hidden_states, residual, len(positions), self.hidden_size)\n"
        },
    ),
    "embeds": (
        "pcp-prompt-embeds.yaml",
        "worker/v2/model_states/default.py",
        {"set_embedding_num_tokens_padded is not None or ": "{}self.model_config.enable_prompt_embeds or "},
    ),
    "no rope": (
        "pcp-no-rope.yaml",
        "attention/mla_v1.py",
        {"use_cache=self.num_prefills == 0": "{}, use_rope=self.use_mla_rope"},
    ),
    "no rope with DCP": (
        "pcp-dcp-no-rope.yaml",
        "attention/mla_v1.py",
        {
            "cos = sin = None\n        prefill_query": "cos, sin = "
            "get_cos_and_sin_mla(prefill_input_positions, use_rope=False)\n        prefill_query"
        },
    ),
    "digest": (
        "pool-layout-digest.yaml",
        f"{KV}kv_pool/ascend_store/backend/layerwise_keys.py",
        {"hash_config(model),": ""},
    ),
    "draft states": (
        "pipeline-draft-states.yaml",
        "models/deepseek_v4/model.py",
        {"        # Compute llama 4 scaling once": "        aux_hidden_states *= not pp_group.is_last_rank\n{}"},
    ),
    "shared format": (
        "pool-zeroing-shared.yaml",
        f"{KV}kv_pool/ascend_store/pool_worker.py",
        {"self.shared_pool.start_load(metadata)": "torch.npu.current_stream().synchronize(); {}"},
    ),
    "context": (
        "dyntra-context.yaml",
        "core/dyntra_lb_scheduler.py",
        {"and num_new_tokens == 1\n": "{} and request.num_tokens + self.num_spec_tokens < self.max_model_len\n"},
    ),
    "idle mask": (
        "idle-mask-race.yaml",
        "worker/worker.py",
        {"num_tokens = self.model_runner.decode_query_len": "torch.npu.synchronize(); {}"},
    ),
    "failed write": (
        "layerwise-failed-leak.yaml",
        f"{KV}kv_p2p/mooncake_layerwise_connector.py",
        {"return set(), done_recving": "{} | failed_recving"},
    ),
    "consumer": (
        "pool-zeroing-consumer.yaml",
        f"{KV}kv_pool/ascend_store/pool_worker.py",
        {'if not self.load_async and self.kv_role in ("kv_producer", "kv_both"):': "if not self.load_async:"},
    ),
    "memcache": (
        "pool-zeroing-layerwise.yaml",
        f"{KV}kv_pool/ascend_store/layerwise/pool_worker.py",
        {'getattr(self, "block_key_hybrid", False)\n                and self.next_layer': "self.next_layer"},
    ),
    "pool": (
        "pool-poisoned.yaml",
        f"{KV}kv_pool/ascend_store/pool_worker.py",
        {
            "self._save_disabled = threading.Event()": "{}; self._unfilled = set()",
            "self._invalid_block_ids.update(new_block_ids)": "{}; self._unfilled.update(new_block_ids)",
            "connector_metadata.requests if request.can_save": "{} and self._unfilled.isdisjoint(request.block_ids)",
        },
    ),
}


@pytest.mark.releases
@pytest.mark.target("0.35.0rc1", group="fixes")
@pytest.mark.parametrize("name", FIXES)
def test_it_goes_with_the_fix_that_the_page_describes(name, target, copy_of, play, servers_for):
    (what, file, edits), copy = FIXES[name], copy_of(target)
    for old, new in edits.items():
        edit(copy / "vllm_ascend" / file, old, new.format(old))
    if what.endswith(".yaml"):
        reports = [play(DOCS / "findings" / what, on=copy)]
    else:
        options, servers = Options(str(copy)), servers_for(str(copy))
        reports = list(run_cells(builtin_cells(None, (), [what], options, servers), options, servers, 1))
    assert {(report.verdict, report.metrics["completed"] > 0) for report in reports} == {("pass", True)}
    assert not any(each.check == "race" for report in reports for each in report.findings)


@pytest.mark.releases
@pytest.mark.target("0.35.0rc1")
def test_a_race_with_the_drafter_is_a_warning(play):
    race = finding(play(DOCS / "findings/draft-pull-race.yaml", "workload.requests=1"), "race")
    assert (race.severity, race.details.first.is_draft) == ("warning", True)


@pytest.mark.releases
@pytest.mark.target("0.35.0rc1")
def test_decode_starts_only_if_it_keeps_its_weights(play):
    file = DOCS / "findings/freed-weights.yaml"
    assert "npu_quant_matmul() got None" in play(file).unsupported[0].what
    assert play(file, "instances.decode.args.additional-config.mlapo_keep_prefill_weights=true").verdict == "pass"


@pytest.mark.releases
@pytest.mark.target("0.35.0rc1")
def test_a_late_transfer_does_no_harm_with_a_longer_time_out(play):
    assert_passes(play(DOCS / "findings/late-transfer.yaml", "instances.decode.env.MC_TRANSFER_TIMEOUT=120"))


@pytest.mark.releases
@pytest.mark.parametrize(
    ("scenario", "model", "name"),
    [
        on("0.35.0rc1", "pd-mooncake", "deepseek-tiny", "proc_not_transfer_request"),
        on("0.26.0rc1", "kv-pool", "qwen3-tiny", "_delayed_free_req_ids"),
    ],
)
def test_it_grows(play, scenario, model, name):
    assert finding(play(scenario, f"model={model}", "workload.requests=8"), "growth").details.name.endswith(name)


@pytest.mark.target("0.35.0rc1")
@pytest.mark.parametrize(("room", "codes"), [(4, ["write-outside"]), (5, [])])
def test_a_kernel_that_writes_past_a_table_of_addresses_is_a_warning(play, room, codes):
    report = play(DOCS / "findings/block-table-overrun.yaml", f"instances.server.args.max-num-seqs={room}")
    assert (report.verdict, [each.code for each in report.findings]) == ("pass", codes)


@pytest.mark.releases
@pytest.mark.target("0.35.0rc1")
@pytest.mark.parametrize(
    ("file", "setting"),
    [
        ("producer-load-race", "second.args.kv-transfer-config.kv_role=kv_both"),
        ("v41-fp8-method", "server.args.quantization=deepseek_v4_fp8"),
        ("piecewise-metadata", "server.args.compilation-config.cudagraph_mode=FULL_DECODE_ONLY"),
    ],
)
def test_it_goes_with_the_setting_that_the_page_names(play, file, setting):
    assert play(DOCS / f"findings/{file}.yaml", f"instances.{setting}").verdict == "pass"
