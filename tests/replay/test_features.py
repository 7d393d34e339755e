"""What people turn on in production, on the real runner."""

import re

import pytest
from clusters import SMALL, alone, split
from outcomes import assert_passes, on

from ascendsim.events import CollectivesIssued, ModelCalled
from ascendsim.protocol.messages import Watch
from ascendsim.targets.catalog import DEFAULT_TARGET

NEW, OLD = "0.35.0rc1", "0.26.0rc1"
FEW = {"device": "a3", "workload": {"requests": 2, "input_tokens": 300, "output_tokens": 12}}
EAGER, TP = {"enforce-eager": True}, {"tensor-parallel-size": 2}
GRAPHS = {"compilation-config": {"cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": [12]}}
EXPERTS, ROOM = {"enable-expert-parallel": True}, {"num-gpu-blocks-override": 2048}
ON_310P = {"dtype": "float16", "async-scheduling": False}
QUANTISED, FP8 = {"quantization": "ascend"}, {"quantization": "deepseek_v4_fp8"}


def drafts(method, count=2, **more):
    return {"speculative-config": {"method": method, "num_speculative_tokens": count, **more}}


def on_two_nodes():
    shared = SMALL | EAGER | TP | {"nnodes": 2, "master-addr": "198.18.0.1"}
    second = {"host": "node1", "args": shared | {"node-rank": 1, "headless": True}}
    return {"instances": {"a": {"args": shared | {"node-rank": 0}}, "b": second}, **FEW}


def with_a_sharded_indexer():
    every_layer = {"sparse_attention_freq": [1] * 3, "sparse_disable_index_value": [1] * 3}
    sparse = {"use_sparse_attention": True, "sparse_block_size": 128, "sparse_index_dim": 128, "sparse_topk_blocks": 16}
    sparse |= {"sparse_num_index_heads": 4, "sparse_init_block": 0, "sparse_local_block": 1, "sparse_score_type": "max"}
    overrides = {"text_config": {"sparse_attention_config": sparse | every_layer}}
    both = EAGER | {"tensor-parallel-size": 4, "hf-overrides": overrides}
    sharded = {"attention-config": {"indexer_decode_cp": True}, "cp-kv-cache-interleave-size": 128}
    return split(both, both | sharded, connector="MooncakeConnectorV2", model="blocks-tiny", runner="real", **FEW)


def with_a_layerwise_pool():
    """A Triton kernel writes this model's cache, and the last layer is saved while its attention runs."""
    pool = {"kv_connector": "AscendStoreConnector", "kv_role": "kv_both"}
    pool["kv_connector_extra_config"] = {"backend": "memcache", "use_layerwise": True}
    return served("blocks-tiny", EAGER | {"kv-transfer-config": pool})


def served(model, args, **top):
    return alone(args, model=model, **FEW | top)


SHARED_PREFIX = {
    "arrivals": [{"at": at, "input_tokens": 900, "output_tokens": 8, "shared_prefix_tokens": 800} for at in (0, 5)]
}
DCP = TP | {"decode-context-parallel-size": 2}
KIMI = {"use-replayssm": True, "skip-mm-profiling": True, "max-model-len": 16384}
KIMI |= {"kv-cache-dtype": "int8", "attention-config": {"indexer_kv_dtype": "int8"}}
MLAPO = {"additional-config": {"enable_mlapo": True}, "max-model-len": 16384}
PCP = {"prefill-context-parallel-size": 2}
EPLB = {"enable-eplb": True, "eplb-config": {"window_size": 2, "step_interval": 4, "num_redundant_experts": 2}}
OVER_HIXL = EPLB | {"eplb-config": EPLB["eplb-config"] | {"communicator": "hixl"}}
FEATURES = {
    "experts over data-parallel ranks": served("moe-tiny", EXPERTS | GRAPHS | {"data-parallel-size": 2}),
    "EPLB": served("moe-tiny-w8a8", EAGER | TP | EXPERTS | QUANTISED | EPLB),
    "EPLB that asks for HIXL": served("moe-tiny-w8a8", EAGER | TP | EXPERTS | QUANTISED | OVER_HIXL),
    "MTP with graphs": served("deepseek-tiny", GRAPHS | drafts("mtp")),
    "MTP on recurrent states": served("hybrid-tiny", GRAPHS | drafts("mtp")),
    "RecoverSSM": served("pooled-tiny", GRAPHS | drafts("mtp") | {"use-replayssm": True, "max-model-len": 8192}),
    "EAGLE": served("qwen3-tiny", EAGER | drafts("eagle3", model="/weights/draft")),
    "DSpark": served("compressed-tiny", EAGER | TP | EXPERTS | ROOM | drafts("dspark", 5)),
    "a drafter with MLA": served("delta-sparse-tiny", EAGER | DCP | KIMI | drafts("dspark", 3, model="draft-tiny")),
    "n-gram": served("qwen3-tiny", EAGER | drafts("ngram", prompt_lookup_max=3)),
    "W8A8 with sparse attention": served("sparse-tiny-w8a8", GRAPHS | QUANTISED | drafts("mtp")),
    "W4A8": served("deepseek-tiny-w4a8", EAGER | TP | EXPERTS | QUANTISED),
    "quantised MLA beside recurrent states": served(
        "delta-tiny-w4a8-mxfp", GRAPHS | DCP | QUANTISED | MLAPO | drafts("ngram", prompt_lookup_max=3), device="950dt"
    ),
    "8-bit KV": served("qwen3-tiny-w8a8c8", EAGER | QUANTISED),
    "FlashComm": served("moe-tiny", EAGER | TP | EXPERTS | {"additional-config": {"enable_flashcomm1": True}}),
    "W4A4": served("qwen3-tiny-w4a4", EAGER | QUANTISED),
    "pooling": served("qwen3-tiny", EAGER | {"runner": "pooling"}),
    "recurrent states on a 310P": served("qwen3.5-4b", EAGER | ON_310P, device="310p3", scale="cut"),
    "DCP": served("deepseek-tiny", EAGER | DCP),
    "PCP with images": served("qwen3-vl-tiny", EAGER | PCP, workload=FEW["workload"] | {"images": 1}),
    "PCP": served("deepseek-tiny", EAGER | PCP),
    "PCP beside TP": served("deepseek-tiny", EAGER | PCP | TP),
    "KVPP": served("sparse-tiny", EAGER | TP | {"additional-config": {"enable_kvpp": True}}, workload=SHARED_PREFIX),
    "two nodes": on_two_nodes(),
    "a 950": served("compressed-tiny", EAGER | ROOM, device="950dt"),
    "MXFP8 KV": served("hybrid-tiny-w8a8-mxfp", EAGER | QUANTISED | {"kv-cache-dtype": "mxfp8"}, device="950dt"),
    "a replayed window": served("replayed-tiny", EAGER | ROOM | drafts("dspark", 5), workload=SHARED_PREFIX),
    "a replayed window on a 950": served("replayed-tiny", GRAPHS | ROOM | FP8, device="950dt", workload=SHARED_PREFIX),
    "attention on chosen blocks": served("blocks-tiny", GRAPHS | TP),
    "a layerwise pool of chosen blocks": with_a_layerwise_pool(),
    "an indexer that decode shards over TP": with_a_sharded_indexer(),
    "an indexer beside recurrent states": served("indexed-tiny", EAGER | drafts("mtp")),
    "sharded sampling": served("qwen3-tiny", EAGER | TP | {"enable-batch-sharded-sampling": True}),
    "a 310P": served("qwen3-tiny", EAGER | ON_310P, device="310p3"),
}
IN_CI = (
    "experts over data-parallel ranks",
    "MTP on recurrent states",
    "W8A8 with sparse attention",
    "DCP",
    "two nodes",
)


@pytest.mark.parametrize("name", [on(NEW, name, slow=name not in IN_CI) for name in FEATURES])
def test_it_serves(run, name):
    assert_passes(run(FEATURES[name]), 2)


@pytest.mark.releases
@pytest.mark.target(NEW)
def test_a_drafter_on_the_last_stage_has_the_embedding_of_the_models_checkpoint(run):
    scenario = served("compressed-tiny", EAGER | ROOM | drafts("dspark", 5) | {"pipeline-parallel-size": 2})
    assert_passes(run(scenario, "instances.server.env.VLLM_PP_LAYER_PARTITION='1,3'"), 2)


@pytest.mark.releases
@pytest.mark.target(NEW)
def test_an_idle_rank_of_a_cut_run_still_exchanges_the_tokens_of_a_shared_embedding(run):
    sizes = {"finegrained_tp_config": {"embedding_tensor_parallel_size": 2}}
    shared = {"data-parallel-size": 2, "additional-config": sizes}
    scenario = served("deepseek-tiny", EAGER | EXPERTS | shared | drafts("mtp"), scale="cut")
    assert_passes(run(scenario, "workload.requests=1"), 1)


@pytest.mark.releases
@pytest.mark.target(NEW)
def test_a_310p_has_no_triton_to_warm_up_and_samples_twice(run):
    ranks, random = "instances.server.args.tensor-parallel-size=2", "workload.sampling.temperature=0.8"
    assert_passes(run(FEATURES["a 310P"], ranks, random), 2)


@pytest.mark.target("0.26.0rc1")  # These keys are those of model runner V1.
@pytest.mark.releases
def test_experts_move_while_the_model_serves(run):
    moves = {"dynamic_eplb": True, "expert_heat_collection_interval": 4, "algorithm_execution_interval": 2}
    scenario = served("moe-tiny-w8a8", EAGER | TP | EXPERTS | QUANTISED | {"additional-config": {"eplb_config": moves}})
    lines = []
    assert_passes(run(scenario, "instances.server.env.DYNAMIC_EPLB='true'", log=lines.append), 2)
    assert any("weight update cycle completed" in line for line in lines)


@pytest.mark.target(NEW)
@pytest.mark.releases
def test_eplb_evens_out_the_load_of_a_hot_expert(run):
    lines = []
    assert_passes(run(FEATURES["EPLB"], "workload.output_tokens=40", log=lines.append), 2)
    assert any(float(old) > float(new) for line in lines for old, new in re.findall(r"mean=(\S+)->(\S+)", line))


@pytest.mark.target(NEW)
def test_the_target_judges_its_config_with_the_load_format_of_a_server(run):
    offload = {"additional-config": {"expert_offload_config": {"enabled": True, "num_device_experts": 12}}}
    report = run(served("moe-tiny-w4a8-mxfp", EAGER | QUANTISED | offload), "device=950dt")
    assert report.verdict != "refused"


@pytest.mark.target(NEW)
def test_a_target_that_misses_a_library_of_cann_has_not_refused_anything(run):
    packed = {"kv-cache-dtype": "turboquant_4bit_nc", "attention-config": {"indexer_kv_dtype": "int8"}}
    report = run(served("compressed-tiny", EAGER | packed))
    assert (report.verdict, "libnnopbase.so" in report.unsupported[0].what) == ("unsupported", True)


@pytest.mark.target(NEW)
def test_a_long_prompt_takes_the_all_to_all_and_a_decode_step_takes_mc2(run):
    events = []
    scenario = FEATURES["experts over data-parallel ranks"]
    assert_passes(run(scenario, "workload.input_tokens=900", observers=(events.append,)))
    ops = {call.op for event in events if isinstance(event, CollectivesIssued) for call in event.calls}
    assert "all_to_all_single" in ops
    assert any("distribute_dispatch" in op for op in ops)


@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.releases
def test_an_idle_rank_meets_a_busy_one_in_every_layer_of_the_all_to_all(run):
    scenario = served("hybrid-tiny", EAGER | EXPERTS | {"data-parallel-size": 2})  # Several of its layers are equal.
    assert_passes(run(scenario, "workload.requests=1", "workload.input_tokens=900"))


@pytest.mark.target(NEW)
def test_a_cut_run_skips_most_dummy_batches_only_while_every_rank_is_idle(run):
    events = []
    scenario = served("moe-tiny", EAGER | EXPERTS | {"data-parallel-size": 2, "dp-sync-interval": 512}, scale="cut")
    assert_passes(run(scenario, "workload.requests=1", watch=Watch(inputs=True), observers=(events.append,)), 1)
    calls = [event for event in events if isinstance(event, ModelCalled)]
    first = next(call for call in calls if call.step == "ordinary")
    busy = [call.step for call in calls if call.process == first.process and call.time_ns >= first.time_ns]
    idle = [call.step for call in calls if call.process != first.process and call.time_ns >= first.time_ns]
    assert 3 <= busy.count("dummy") <= 8  # Each wave has 64 rounds, and the settling request is a second wave.
    assert idle.count("dummy") >= busy.count("ordinary") >= 12


@pytest.mark.target(NEW)
def test_the_light_runner_tells_a_connector_of_an_attention_layer_and_its_indexer_once(run):
    pool = {"kv_connector": "AscendStoreConnector", "kv_role": "kv_both"}
    pool["kv_connector_extra_config"] = {"backend": "memcache", "use_layerwise": True}
    args = EAGER | drafts("mtp") | {"enable-prefix-caching": False, "kv-transfer-config": pool}
    report = run(served("sparse-tiny", args, runner="light", workload=SHARED_PREFIX))
    assert_passes(report, 2)
    assert "no-reuse" not in " ".join(report.unchecked)


@pytest.mark.target(NEW)
def test_each_rank_of_the_all_to_all_finds_the_same_room_for_kv(run):
    args = EAGER | EXPERTS | {"data-parallel-size": 2, "max-num-batched-tokens": 16384, "num-gpu-blocks-override": None}
    lines = []
    assert_passes(run(served("moe-tiny", args), log=lines.append))
    room = [line.rpartition(": ")[2] for line in lines if "Available KV cache memory" in line]
    assert len(room) == 2
    assert room[0] == room[1]


WITH_OWN_OPS = ("MTP on recurrent states", "DSpark", "W8A8 with sparse attention", "W4A8")


@pytest.mark.parametrize(
    "name",
    [
        *(on(release, name, slow=True) for release in (NEW, OLD) for name in WITH_OWN_OPS),
        on(NEW, "a 950", slow=True),
        *(on("0.23.0", name, slow=True) for name in WITH_OWN_OPS if name != "DSpark"),
    ],
)
def test_our_shape_rules_agree_with_the_targets_compiled_meta_kernels(run, name):
    report = run(FEATURES[name], watch=Watch(meta_kernels=True, races=False))
    assert_passes(report, 2)
    assert not [note for note in report.notes if "The rule for" in note]


@pytest.mark.target("0.35.0rc1")
@pytest.mark.parametrize("tokens", [1, 3])
def test_a_consumer_saves_a_prompt_once_it_decodes(run, tokens):
    extra = {"enable_lookup": True, "save_decode_cache": True}
    config = {"kv_connector": "AscendStoreConnector", "kv_role": "kv_consumer", "kv_connector_extra_config": extra}
    arrivals = [{"at": at, "input_tokens": 400, "output_tokens": tokens, "shared_prefix_tokens": 256} for at in (0, 2)]
    args = {"kv-transfer-config": config, "enable-prefix-caching": False}
    assert_passes(report := run(alone(args, runner="light", workload={"arrivals": arrivals})))
    assert ("no-reuse" in report.unchecked[0]) == (tokens == 1)


@pytest.mark.releases
@pytest.mark.target(NEW)
def test_experts_of_4_bit_floats_keep_their_width_through_mc2(run):
    args = {"tensor-parallel-size": 2, "enable-expert-parallel": True, "quantization": "ascend", "enforce-eager": True}
    assert_passes(run(alone(args, model="deepseek-tiny-w4a4-mxfp", device="950dt", workload={"requests": 1})))
