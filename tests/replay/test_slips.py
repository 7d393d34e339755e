"""A checkout of the default release with many slips. The environment variable SLIP turns one of them on."""

import json
import shutil

import pytest
from outcomes import assert_passes, edit, errors, finding

from ascendsim.matrix.caches import CACHES
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

RELEASE, WITH_RUNNER_V1 = "0.35.0rc1", "0.23.0"
pytestmark = pytest.mark.target(RELEASE, group="slips")
SLIP = "__import__('os').environ.get('SLIP', '')"
GRAPHS = {"max-num-seqs": 2, "compilation-config": {"cudagraph_capture_sizes": [1, 2]}}
SWIGLU = "        out = torch_npu.npu_swiglu(x)\n"
INDEX = "idx_mapping = async_copy_to_gpu(idx_mapping_np, device=self.device)"
STALE_INDEX = f"""if {SLIP} != 'stale' or len(getattr(self, 'kept', ())) != len(idx_mapping_np):
            self.kept = async_copy_to_gpu(idx_mapping_np, device=self.device)
        idx_mapping = self.kept"""
LENGTH = f"({SLIP} == 'length')"
KEPT = f"int({SLIP} != 'no-lengths')"
WRITE = "torch_npu.npu_kv_rmsnorm_rope_cache("
SCATTER = "x: torch.Tensor | None, slot_mapping: torch.Tensor) -> None:\n"
# Each edit has a pattern of files, and replaces every occurrence of a text.
EDITS = [
    ("ops/activation.py", SWIGLU, f"        exec({SLIP}[5:] if {SLIP}.startswith('exec:') else '')\n{SWIGLU}"),
    ("worker/v2/model_runner.py", INDEX, STALE_INDEX),
    ("attention/mla_v1.py", '": decode_meta.block_table', f"\": decode_meta.block_table + ({SLIP} == 'table')"),
    (
        "ops/*/*/prepare_commit_plan.py",
        "mamba_block_size or 1,",
        f"mamba_block_size + 4 * ({SLIP} == 'late'),",
    ),
    (
        "attention/sfa_v1.py",
        "_int64_kv_slots(slots, attn_metadata),",
        f"slots.long() * ({SLIP} != 'no-slots') + ({SLIP} == 'slots'),",
    ),
    ("attention/sfa_v1.py", f"        {WRITE}", f"        {SLIP} == 'unwritten' or {WRITE}"),
    ("attention/dsa_attn_kv_plan.py", SCATTER, f"{SCATTER}        if {SLIP} == 'unwritten': return\n"),
    (
        "distributed/kv_transfer/kv_pool/ascend_store/pool_scheduler.py",
        "request.block_hashes",
        f"(request.block_hashes if {SLIP} != 'unchained' else [__import__('hashlib').sha256(repr("
        "request.all_token_ids[128 * i :][:128]).encode()).digest() for i in range(len(request.block_hashes))])",
    ),
]
LENGTH_EDITS = [
    ("attention/mla_v1.py", "decode_meta.seq_lens_list,", f"[n - {LENGTH} for n in decode_meta.seq_lens_list],"),
    ("device/device_op.py", "_kv=actual_seq_lengths_key,", f"_kv=actual_seq_lengths_key * {KEPT} - int{LENGTH},"),
    ("attention/dsa_v1.py", "_kv=actual_seq_lengths_key,", f"_kv=actual_seq_lengths_key - int{LENGTH},"),
    ("*/gdn.py", "_lengths=actual_seq_lengths,", f"_lengths=actual_seq_lengths * (1 + {LENGTH}),"),
]
MODELS = ["deepseek-tiny", "sparse-tiny", "compressed-tiny", "hybrid-tiny"]
NEW_OP = """
constexpr int64_t WIDEST = 8;
void check_width(const at::Tensor &x, int64_t spare) { TORCH_CHECK(x.size(-1) + spare <= WIDEST, "too wide"); }
void planted(const at::Tensor &x, const c10::optional<at::Tensor> &mask, int64_t spare) {
    TORCH_CHECK(driver_is_ready(), "we cannot know this");
    if (mask.has_value()) { TORCH_CHECK(mask->scalar_type() == at::kBool || driver_is_old()); }
    if (mask.has_value()) { TORCH_CHECK(mask->dim() == x.dim() && x.data_ptr() != nullptr, "ranks differ") }
    int64_t cores = 0, units = 0, lanes = 0;
    const auto status = ask_driver(&cores);
    if (ask_driver_again(units)) {}
    auto count = [&] { lanes += 1; };
    TORCH_CHECK(cores > 0 && units > 0 && lanes > 0, "a call may have written each of these");
    check_width(x, spare);
    if (driver_is_old()) { return; }
    TORCH_CHECK(false, "we cannot know whether this is reached");
}
"""
NEW_SCHEMA = """
    ops.def("planted(Tensor x, Tensor? mask=None, int spare=0) -> ()");
    ops.impl("planted", torch::kPrivateUse1, &vllm_ascend::planted);
"""


def apply(edits, copy):
    for pattern, old, new in edits:
        files = [file for file in (copy / "vllm_ascend").glob(pattern) if old in file.read_text()]
        assert files, (pattern, old)
        for file in files:
            file.write_text(file.read_text().replace(old, new))
    return copy


@pytest.fixture(scope="module")
def older_checkout(copy_of):
    return apply(LENGTH_EDITS, copy_of(WITH_RUNNER_V1))


@pytest.fixture(scope="module")
def checkout(copy_of):
    copy = copy_of(RELEASE)
    shutil.copytree(resolve(RELEASE, None, Cache()).sources, copy, dirs_exist_ok=True)
    apply(EDITS + LENGTH_EDITS, copy)
    binding = copy / "csrc/torch_binding.cpp"
    edit(binding, "namespace vllm_ascend {", "namespace vllm_ascend {" + NEW_OP)
    edit(binding, '    ops.impl("sgmv_shrink"', NEW_SCHEMA + '    ops.impl("sgmv_shrink"')
    return copy


@pytest.fixture
def slip(run, checkout):
    def slip(name, args=None, env=None, **scenario):
        server = {"args": args or {"enforce-eager": True}, "env": {"SLIP": name, **(env or {})}}
        workload = {"requests": 2, "input_tokens": 200, "output_tokens": 4}
        return run({"instances": {"server": server}, "workload": workload} | scenario, on=checkout)

    return slip


def graphs(mode):
    return GRAPHS | {"compilation-config": GRAPHS["compilation-config"] | {"cudagraph_mode": mode}}


@pytest.mark.parametrize("mode", ["FULL_DECODE_ONLY", "PIECEWISE"])
@pytest.mark.parametrize("code", ["torch.npu.current_stream().synchronize()", "x[x[:, 0] > 0]"])
def test_the_host_cannot_wait_during_a_capture(slip, mode, code):
    """Source: vllm-ascend's tests/ut/attention/test_dsa_attn_kv_plan.py, on the error 107027."""
    refusal = finding(slip(f"exec:{code}", graphs(mode)), "kernel-input")
    assert "while a graph is captured" in refusal.message
    assert refusal.where.startswith("vllm_ascend/ops/activation.py")


def test_a_host_tensor_may_be_larger_than_this_machine(slip):
    assert_passes(slip("exec:torch.empty(1 << 40, dtype=torch.uint8, device='cpu').stride()"))


def test_the_host_may_wait_without_graphs(slip):
    assert_passes(slip("exec:torch.npu.current_stream().synchronize()"))


@pytest.mark.parametrize(("value", "failing"), [("1", []), ("2", ["kernel-input", "start"])])
def test_no_graph_is_captured_with_the_second_level_of_the_task_queue(slip, value, failing):
    """Source: torch_npu's NPUGraph.cpp, in capture_begin."""
    assert errors(slip("", graphs("FULL_DECODE_ONLY"), {"TASK_QUEUE_ENABLE": value}, runner="light")) == failing


def test_no_graph_is_captured_on_the_default_stream(slip):
    """Source: torch_npu's NPUGraph.cpp, in capture_begin."""
    assert "default stream" in finding(slip("exec:torch.npu.NPUGraph().capture_begin()"), "kernel-input").message


@pytest.mark.parametrize(("part", "failing"), [(":", ["race"]), ("::2", [])])
def test_the_host_waits_for_a_pinned_copy_that_is_not_contiguous(slip, part, failing):
    """Source: torch_npu's CopyKernelOpApi.cpp. Such a tensor goes through a pageable one."""
    code = f"h = torch.arange(8).pin_memory()[{part}]; d = h.to('npu', non_blocking=True); h += 1; d + 1"
    assert errors(slip(f"exec:{code}")) == failing


@pytest.mark.parametrize(
    ("arguments", "broken"),
    [
        ("x[:, :8]", None),
        ("x[:, :8], x[:, :8]", None),
        ("x[:, :9]", "x.size(-1) + spare <= WIDEST"),
        ("x[:, :8], spare=1", "x.size(-1) + spare <= WIDEST"),
        ("x[:, :8], x[0]", "mask->dim() == x.dim()"),
    ],
)
def test_a_new_op_brings_its_own_preconditions(slip, arguments, broken):
    """Source: the TORCH_CHECKs of vllm-ascend's csrc/torch_binding.cpp."""
    rule = "__import__('ascendsim.guest.ops.c_ascend_rules', fromlist=['_']).RULES['planted'] = lambda *a, **k: None"
    report = slip(f"exec:{rule}; torch.ops._C_ascend.planted({arguments})")
    if broken:
        assert broken in finding(report, "kernel-input").message
    else:
        assert_passes(report)


@pytest.mark.parametrize(
    ("call", "is_refused"),
    [
        ("npu_fused_infer_attention_score(q, q, q, **tnd, actual_seq_lengths=[2, 8], actual_seq_lengths_kv=[2, 8])", 0),
        ("npu_fused_infer_attention_score(q, q, q, **tnd, actual_seq_lengths=[2, 7], actual_seq_lengths_kv=[2, 8])", 1),
        ("npu_fusion_attention(q, q, q, 1, **tnd, actual_seq_qlen=[2, 7, 0])", 0),
        ("npu_fusion_attention(q, q, q, 1, **tnd, actual_seq_qlen=[2, 7])", 1),
    ],
)
def test_the_sequences_of_a_packed_batch_end_at_its_last_token(slip, call, is_refused):
    """Source: CheckFAISeqlenDataInTND in CANN's ops-transformer, and vllm-ascend's #10956."""
    report = slip(f"exec:q = x.new_empty(8, 1, 64); tnd = dict(input_layout='TND'); torch_npu.{call}")
    if is_refused:
        assert "ends at 7" in finding(report, "kernel-input").message
    else:
        assert_passes(report)


TABLE = (
    "c = x.new_empty(4, 16, 64); t = torch.zeros(1, 2, dtype=torch.int32, device=x.device); "
    "torch_npu.npu_fused_infer_attention_score_v2(x.new_empty(1, 1, 1, 64), c, c, input_layout='BNSD', "
    "block_table=t, block_size=16, actual_seq_kvlen=[{}])"
)
PERMUTED = (
    "torch_npu.npu_transpose_batchmatmul(x.new_empty(4, 2, 128), x.new_empty({}), "
    "perm_x1=(1, 0, 2), perm_x2=(0, 1, 2), perm_y=(1, 0, 2))"
)
LISTS = (
    "w = x.new_empty(64, 64); "
    "torch_npu.npu_grouped_matmul([w, w], [w, w], bias=[w[0]] * {}, group_type=-1, split_item=0)"
)


@pytest.mark.parametrize(
    ("call", "right", "wrong", "words"),
    [(TABLE, 32, 33, "room"), (LISTS, 2, 1, "1 as bias"), (PERMUTED, "2, 128, 128", "128, 128", "perm_x2 has 3")],
)
def test_an_op_gets_what_its_documentation_asks_for(slip, call, right, wrong, words):
    assert_passes(slip(f"exec:{call.format(right)}"))
    assert words in finding(slip(f"exec:{call.format(wrong)}"), "kernel-input").message


def test_a_misspelt_op_of_a_build_that_is_not_public_is_a_gap_with_the_nearest_op(slip):
    [gap] = slip("exec:torch_npu.npu_swigul(x)").unsupported
    assert "The nearest op is npu_swiglu" in gap.what


@pytest.mark.parametrize(("name", "failing"), [("", []), ("stale", ["wrong-kv"])])
def test_a_stale_index_is_the_targets_fault(slip, name, failing):
    workload = {"requests": 6, "input_tokens": [40, 200], "output_tokens": [3, 12]}
    args = {"enforce-eager": True, "max-num-seqs": 2, "async-scheduling": False}
    assert sorted(set(errors(slip(name, args, workload=workload))) & {"wrong-kv", "crash"}) == failing


@pytest.mark.parametrize("model", MODELS)
def test_a_wrong_length_shows_in_each_kind_of_attention(slip, model):
    assert finding(slip("length", model=model), "wrong-kv").details.misread.found == "wrong-input"


@pytest.mark.parametrize(("name", "failing"), [("", []), ("length", ["wrong-kv"])])
def test_a_graphs_kernel_is_checked_with_the_lengths_of_each_replay(slip, name, failing):
    assert errors(slip(name, graphs("FULL_DECODE_ONLY"), model="sparse-tiny" if name else "deepseek-tiny")) == failing


@pytest.mark.parametrize(("name", "failing"), [("", []), ("length", ["wrong-kv"])])
def test_the_eager_parts_of_a_breakable_graph_are_the_models(slip, name, failing):
    report = slip(name, graphs("PIECEWISE"), {"VLLM_USE_BREAKABLE_CUDAGRAPH": "1"}, model="sparse-tiny")
    assert errors(report) == failing


@pytest.mark.releases
@pytest.mark.parametrize(("name", "failing"), [("", []), ("length", ["wrong-kv"])])
@pytest.mark.parametrize("model", MODELS)
def test_a_wrong_length_shows_on_model_runner_v1_too(run, older_checkout, model, name, failing):
    args = {"enforce-eager": True, "max-model-len": 2048} | (
        CACHES["compressed"].args if model == "compressed-tiny" else {}
    )
    server = {"args": args, "env": {"SLIP": name, "VLLM_USE_V2_MODEL_RUNNER": "0"}}
    scenario = {"model": model, "instances": {"server": server}, "workload": {"requests": 2, "output_tokens": 4}}
    assert errors(run(scenario, on=older_checkout)) == failing


@pytest.mark.parametrize(
    ("name", "model", "words"),
    [
        ("table", "deepseek-tiny", "not its own"),
        ("slots", "sparse-tiny", "other slots"),
        ("no-slots", "sparse-tiny", "other slots"),
        ("no-lengths", "sparse-tiny", "reads 0 of"),
    ],
)
def test_a_wrong_table_slot_or_length_of_a_backend_shows(slip, name, model, words):
    assert words in finding(slip(name, model=model), "wrong-kv").message


@pytest.mark.parametrize("model", ["sparse-tiny", "compressed-tiny"])
def test_a_cache_that_attention_reads_and_no_op_writes_shows(slip, model):
    assert "no op writes" in finding(slip("unwritten", model=model), "wrong-kv").message


@pytest.mark.parametrize("prefixes", [1, 2])
@pytest.mark.parametrize(("name", "failing"), [("", []), ("unchained", ["wrong-kv"])])
def test_a_key_that_is_not_chained_to_its_prefix_shows(play, checkout, prefixes, name, failing):
    settings = [f"instances.{each}.env.SLIP={json.dumps(name)}" for each in ("first", "second")]
    report = play("kv-pool", *settings, f"workload.prefixes={prefixes}", on=checkout, runner="light")
    assert sorted(set(errors(report))) == failing


@pytest.mark.parametrize(("name", "failing"), [("", []), ("late", ["wrong-kv"])])
def test_a_state_is_committed_where_the_target_plans(slip, name, failing):
    drafts = {"method": "mtp", "num_speculative_tokens": 3}
    args = {"enforce-eager": True, "enable-prefix-caching": True, "use-replayssm": True, "speculative-config": drafts}
    across_a_block = {"arrivals": [{"at": 0, "input_tokens": 634, "output_tokens": 16, "turns": 2}]}
    assert errors(slip(name, args, model="hybrid-tiny", device="a3", workload=across_a_block)) == failing


@pytest.mark.releases
def test_a_meta_kernel_is_found_in_a_header_that_also_has_device_code(slip):
    call = "torch.ops._C_ascend.fast_concat_qkv_beta(x[:, :32].bfloat16(), x[:, :12].bfloat16())"
    assert_passes(slip(f"exec:assert {call}.shape[1] == 44"))
