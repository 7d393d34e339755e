"""`ascendsim python` runs programs as their authors wrote them."""

import io
import re

import pytest
from command import ascendsim
from outcomes import assert_passes, errors, finding, on

from ascendsim.programs.census import take_census
from ascendsim.replay.options import Options
from ascendsim.targets.catalog import DEFAULT_TARGET

default = pytest.mark.target(DEFAULT_TARGET)


@pytest.mark.parametrize("_", [on(DEFAULT_TARGET), on("0.26.0rc1", slow=True), on("0.13.0", slow=True)])
def test_five_lines_run_and_the_report_says_that_the_text_is_made_up(python, capfd, _):
    report = python("offline.py")
    assert_passes(report, 2)
    assert capfd.readouterr().out == "8 tokens\n8 tokens\n"
    assert any("made up" in note for note in report.notes)


@default
@pytest.mark.releases
def test_a_fault_of_the_target_is_a_finding_although_the_program_ends_well(python, copy_of, target, capfd):
    file = (checkout := copy_of(target)) / "vllm_ascend/attention/attention_v1.py"
    file.write_text(file.read_text().replace("value_cache=self.value_cache", "value_cache=self.key_cache"))
    assert "wrong-kv" in errors(python("offline.py", on=checkout))
    assert capfd.readouterr().out == "8 tokens\n8 tokens\n"


@default
@pytest.mark.releases
@pytest.mark.parametrize(
    ("script", "completed", "output"),
    [
        ("streaming.py", 1, r"\[True, False\]"),
        ("pooling.py", 5, r"\[384, 384\]\n3"),
        ("tools.py", 2, r"I must look. .*weather.*Oslo.*\nNone .*weather"),
        ("ranks.py", 2, "rank 0 has 4 tokens\nrank 1 has 4 tokens"),
        ("own_server.py", 7, r"(?s)tokens: 5\n.*generated tokens: +42 .*Mean TTFT \(ms\): +\d\d?\.\d"),
    ],
)
def test_other_ways_to_start_an_engine(python, capfd, script, completed, output):
    assert_passes(python(script), completed)
    assert re.search(output, capfd.readouterr().out)


@default
def test_children_are_simulated(python, capfd):
    assert python("children.py").verdict == "pass"
    lines = "spawn 9", "fork 9", "torch [0, 1, 4]", "pool [16, 25]", "executor [36, 49]", "subprocess TEXT"
    assert capfd.readouterr().out.splitlines() == list(lines)


@default
def test_a_program_has_its_arguments_its_input_and_its_own_files(python, capfd, monkeypatch, folder):
    monkeypatch.setattr("sys.stdin", io.StringIO("安\n"))
    code = "import sys; open('out.txt', 'w').write(input()); print(sys.argv[1:]); print('aside', file=sys.stderr)"
    assert python("-c", code, "--seed", "a b").verdict == "pass"
    assert capfd.readouterr() == ("['--seed', 'a b']\n", "aside\n")
    assert (folder / "out.txt").read_text() == "安"


@default
@pytest.mark.parametrize(("code", "text"), [("{}['key']", "KeyError"), ("exit(4)", "code 4")])
def test_a_programs_own_error_fails_it(python, code, text):
    assert text in finding(python("-c", code), "program").message


@default
@pytest.mark.parametrize(
    ("code", "gap"),
    [
        ("import subprocess; subprocess.run(['touch', 'escaped'], check=True)", "touch"),
        ("import os; assert os.system('touch escaped') == 0", "touch"),
        ("import urllib.request; urllib.request.urlopen('http://models.example/')", "models.example"),
        ("import vllm; vllm.LLM('nobody/no-such-model')", "no-such-model"),
        ("import torch; x = torch.ones(4, 4, dtype=torch.half, device='npu'); print((x @ x).cpu())", "device tensor"),
    ],
)
def test_what_we_lack_is_a_gap_and_nothing_escapes(python, folder, code, gap):
    report = python("-c", code)
    assert (report.verdict, report.findings) == ("unsupported", [])
    assert gap in report.unsupported[0].what
    assert not (folder / "escaped").exists()


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["python", "absent.py"], "no such script"),
        (["python", "-m", "pytest"], "ascendsim pytest"),
        (["python", "--set", "model=x", "offline.py"], "no setting 'model'"),
    ],
)
def test_unusable_input_is_named(words, text):
    done = ascendsim(*words)
    assert (done.returncode, text in done.stderr, "Traceback" in done.stderr) == (2, True, False)


@default
@pytest.mark.releases
def test_each_native_name_has_a_stand_in_or_a_reason_and_a_new_one_is_listed(target, servers_for, copy_of):
    found = take_census(Options(target), servers_for(target))
    assert (found.new, found.names > 400) == ({}, True)
    calls = "torch_npu.npu_brand_new(); torch.ops._C_ascend.fresh; tl.novel(); torch_npu.npu_swiglu(); tl.load()"
    calls += "; getattr(torch_npu, 'npu_optional', None)"
    imports = "import torch, torch_npu\nfrom vllm.triton_utils import tl\n"
    ((checkout := copy_of(target)) / "vllm_ascend/new.py").write_text(imports + calls)
    new = take_census(Options(str(checkout)), servers_for(str(checkout))).new
    names = "torch.ops._C_ascend.fresh", "torch_npu.npu_brand_new", "torch_npu.npu_optional", "triton.language.novel"
    assert new == dict.fromkeys(names, "vllm_ascend/new.py:3")


@pytest.mark.parametrize("_", [on(DEFAULT_TARGET), on("0.26.0rc1", slow=True)])
def test_a_prompt_of_embeddings_is_served_and_cached_by_its_values(python, capfd, _):
    assert_passes(python("embedded.py"), 6)
    assert capfd.readouterr().out == "[0, 0, 0]\n[256, 256, 0]\n"


@default
@pytest.mark.releases
def test_a_model_of_transformers_only_embeds(python):
    [gap] = python("embedded.py", "forward").unsupported
    assert "the weights of qwen3-tiny" in gap.what


@default
@pytest.mark.releases
def test_embeddings_that_do_not_reach_the_model_are_wrong_kv(python, copy_of, target):
    file = (checkout := copy_of(target)) / "vllm_ascend/patch/worker/patch_uva.py"
    planted = "from vllm.v1.worker.gpu.model_states import prompt_embeds as p\np.PromptEmbedsState.apply = slice\n"
    file.write_text(file.read_text() + planted)
    assert "wrong-kv" in errors(python("embedded.py", on=checkout))
