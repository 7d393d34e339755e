"""A checkout whose worker runs, in each step, whatever the environment variable PLANTED says."""

import json
import shutil
import socket

import pytest
from outcomes import assert_passes, edit, errors, finding

from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

pytestmark = pytest.mark.target("0.26.0rc1", group="copies")
WORKER = "vllm_ascend/worker/worker.py"
WEIGHTS = "w = torch.ones(999, 999, device='npu')"


@pytest.fixture(scope="module")
def checkout(copy_of):
    copy = copy_of("0.26.0rc1")
    shutil.copytree(resolve("0.26.0rc1", None, Cache()).sources, copy, dirs_exist_ok=True)
    line = "        self.log_memory_stats()\n"
    edit(copy / WORKER, line, line + "        exec(__import__('os').environ['PLANTED'])\n")
    return copy


@pytest.fixture
def plant(play, checkout):
    def plant(code, *more):
        settings = f"instances.server.env.PLANTED={json.dumps(code)}", "instances.server.args.enforce-eager=true"
        return play("single", *settings, "workload.requests=2", *more, on=checkout)

    return plant


def test_an_op_that_the_pinned_torch_npu_lacks_does_not_exist(plant):
    crash = finding(plant(f"{WEIGHTS}; torch_npu.npu_swigul(w)"), "crash")
    assert "has no op npu_swigul. The nearest op is npu_swiglu" in crash.message


def test_a_harmless_edit_passes_and_nothing_is_written_into_the_checkout(plant, checkout):
    before = {path: path.stat().st_mtime_ns for path in checkout.rglob("*")}
    assert_passes(plant("pass"))
    assert {path: path.stat().st_mtime_ns for path in checkout.rglob("*")} == before


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("torch_npu.brand_new_function(torch.ones(1))", "torch_npu.brand_new_function"),
        ("torch.ops._C_ascend.brand_new_op()", "_C_ascend.brand_new_op"),
        ("self.model_runner.kv_caches[0][0].tanh_()", "aten.tanh_ on KV"),
        ("import brand_new_package", "brand_new_package"),
    ],
)
def test_what_is_not_modelled_is_unsupported_by_name(plant, code, name):
    report = plant(code)
    assert (report.verdict, report.findings) == ("unsupported", [])
    assert name in report.unsupported[0].what
    assert report.unsupported[0].where.startswith(WORKER)


def test_arithmetic_is_not_held_against_the_target(plant):
    assert_passes(plant(f"{WEIGHTS}; assert torch.allclose(w * 2, w + w)"))
    assert errors(plant("w = torch.ones(2, device='npu'); assert torch.allclose(w * 3, w + w)")) == ["crash"]


def as_the_targets_own(code):
    return f"exec(compile({code!r}, __file__, 'exec'))"


@pytest.mark.parametrize("value", ["w[0, 0].item()", "w.sum().item()", "(w.sum() > 0).all()"])
def test_nor_is_a_value_that_was_made_up(plant, value):
    report = plant(as_the_targets_own(f"{WEIGHTS}; assert {value}"))
    assert (report.verdict, report.findings) == ("unsupported", [])
    assert "values of weights" in report.unsupported[0].what


def test_a_true_value_is(plant):
    assert errors(plant(as_the_targets_own("assert torch.ones(2, device='npu').sum() > 2"))) == ["crash"]


def test_an_error_of_the_targets_own_is_a_crash_at_its_line(plant):
    assert finding(plant("self.no_such_attribute"), "crash").where.startswith(WORKER)


def test_a_loop_that_never_waits_is_a_hang(plant):
    report = plant("while True: pass")
    assert errors(report) == ["hang"]
    assert "loops without ever waiting" in finding(report, "hang").message


@pytest.mark.releases
def test_one_long_call_of_a_library_is_no_hang(plant):
    loop = "t = os.times().user\nwhile os.times().user < t + 15: pass"
    busy = f"import timeit; timeit.timeit({loop!r}, 'import os', number=1)"
    assert_passes(plant(as_the_targets_own(f"if not hasattr(self, 'done'): self.done = 1; {busy}")))


def test_a_target_cannot_reach_a_real_socket(plant):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        report = plant(f'import http.client as h; h.HTTPConnection("127.0.0.1", {listener.getsockname()[1]}).connect()')
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "network access" in report.unsupported[0].what


def test_nor_can_it_through_a_real_zeromq(plant):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        report = plant(f'import sys; sys.modules["zmq"].Context.instance().socket(3).connect("{address}")')
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "ZeroMQ socket" in report.unsupported[0].what


def test_a_target_cannot_start_a_real_process(plant):
    report = plant("import torch.multiprocessing as mp; mp.spawn(print)")
    assert (report.verdict, report.findings) == ("unsupported", [])
    assert "as a real process" in report.unsupported[0].what


def test_a_target_cannot_write_outside_the_runs_folder(plant, tmp_path):
    assert "outside the run's folder" in plant(f'open("{tmp_path}/file", "w")').unsupported[0].what
    assert not list(tmp_path.iterdir())
    assert_passes(plant('open("file", "w")'))


def test_an_op_with_a_number_works_on_the_device_and_a_wrong_shape_is_still_a_crash(plant):
    assert_passes(plant(f"assert (torch.arange(127, 130).npu() % 128).tolist() == [127, 0, 1]; {WEIGHTS}; w % 2"))
    assert errors(plant(f"{WEIGHTS}; w + torch.ones(7, device='npu')")) == ["crash"]


@pytest.mark.parametrize(
    ("call", "found"),
    [
        ("torch.distributed.all_reduce(w)", []),
        ("torch.distributed.all_reduce(w[self.rank :])", ["collective"]),
        ("self.rank and torch.distributed.all_reduce(w)", ["collective"]),
    ],
)
def test_ranks_that_issue_different_collectives_are_found(plant, call, found):
    assert errors(plant(f"{WEIGHTS}; {call}", "instances.server.args.tensor-parallel-size=2")) == found


@pytest.mark.parametrize(
    "call", ["torch_npu.npu_gemma_rms_norm(w, w[0]{})", "torch.ops._C_ascend.npu_gemma_rms_norm(w, w[0]{})"]
)
def test_a_call_that_breaks_its_schema_is_a_crash(plant, call):
    assert_passes(plant(f"{WEIGHTS}; {call.format('')}"))
    assert "no_such_option" in finding(plant(f"{WEIGHTS}; {call.format(', no_such_option=1')}"), "crash").message


def test_none_in_the_place_of_a_weight_is_a_crash(plant):
    report = plant(f"{WEIGHTS}; torch_npu.npu_quant_matmul(w.to(torch.int8), None, w[0])")
    assert "got None for its tensor 'x2'" in finding(report, "crash").message


def test_a_death_in_native_code_shows_the_python_stack(plant):
    report = plant("__import__('ctypes').string_at(0)")
    assert (report.verdict, report.findings) == ("unsupported", [])
    assert f'{WORKER}", line' in report.unsupported[0].traceback


def test_a_file_that_only_the_server_has_is_not_the_targets_fault(plant):
    assert "/etc/on_their_server" in plant(as_the_targets_own("open('/etc/on_their_server')")).unsupported[0].what


@pytest.mark.parametrize(("length", "found"), [(0, []), (-2, ["kernel-input"])])
def test_a_negative_sequence_length_is_found(plant, length, found):
    lengths = f"torch.tensor([{length}], dtype=torch.int32, device='npu')"
    assert errors(plant(f"{WEIGHTS}; torch_npu._npu_flash_attention_unpad(query=w, seq_len={lengths})")) == found


def test_nor_is_a_package_that_the_target_asks_for(plant):
    report = plant(as_the_targets_own("raise RuntimeError('No such extension. Install its wheel.')"))
    assert (report.verdict, report.findings) == ("unsupported", [])


def wrapped(owner, name, change):
    """Return code that, once, makes a function run `change` on its keywords `k` before the real one."""
    wrapper = f"lambda *a, real={owner}.{name}, **k: ({change}, real(*a, **k))[1]"
    return f"hasattr(self, 'done') or (setattr({owner}, '{name}', {wrapper}), setattr(self, 'done', 1))"


OPERATOR = "__import__('vllm_ascend.device.device_op', fromlist=['']).DeviceOperator"
ROPE = "__import__('vllm_ascend.ops.rotary_embedding', fromlist=[''])"
SWAP, SWAP_CACHES = "key=k['value'], value=k['key']", "key_cache=k['value_cache'], value_cache=k['key_cache']"
ROTARY = "self.model_runner.get_model().model.layers[0].self_attn.rotary_emb"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (wrapped(OPERATOR, "reshape_and_cache", f"k.update({SWAP})"), "holds the KV of tensor 1"),
        (wrapped(OPERATOR, "reshape_and_cache", f"k.update({SWAP}, {SWAP_CACHES})"), None),
        (wrapped("torch_npu", "npu_fused_infer_attention_score", "k.update(sparse_mode=0)"), "no causal mask"),
        (wrapped("torch_npu", "npu_fused_infer_attention_score", "k.update(atten_mask=None)"), "no causal mask"),
        (wrapped(ROPE, "rope_forward_triton", "k.update(positions=k['positions'] * 0)"), "position 1 never reaches"),
        (wrapped(ROPE, "rope_forward_triton", "k.update(positions=k['positions'] + 0)"), None),
        (f"{ROTARY}._forward_method = lambda positions, q, k: (q, k)", "position 0 never reaches"),
    ],
    ids=["swapped", "both swapped", "mode", "mask", "zeros", "a copy", "no rotation"],
)
def test_the_oracle_sees_what_the_kernels_are_given(plant, code, words):
    report = plant(code)
    if words:
        assert words in finding(report, "wrong-kv").message
    else:
        assert_passes(report)


def test_our_own_crash_keeps_its_traceback(plant):
    report = plant("__import__('ascendsim.guest.model.stamps', fromlist=['']).words = None")
    assert (report.verdict, report.has_crashed) == ("unsupported", True)
    assert "rows.py" in report.unsupported[0].traceback
    assert "Please report it" in report.unsupported[0].meaning


def test_a_crash_in_a_data_parallel_engine_shows_its_cause_above_what_follows(plant):
    report = plant("{}['the cause']", "instances.server.args.data-parallel-size=2")
    first, *others = (each for each in report.findings if each.severity == "error")
    assert ("the cause" in first.message, first.follows_from) == (True, None)
    assert {each.follows_from for each in others} <= {"server"}
