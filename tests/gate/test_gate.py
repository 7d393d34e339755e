"""The gate on a checkout, as a contributor runs it."""

import json

import pytest
from command import ascendsim
from outcomes import edit
from repositories import commit, git

RELEASE = "0.26.0rc1"
pytestmark = pytest.mark.target(RELEASE, group="gate")
SAMPLE = "    def sample_tokens("
RUNNER, BALANCE = "vllm_ascend/worker/model_runner_v1.py", "vllm_ascend/patch/platform/patch_balance_schedule.py"


@pytest.fixture(scope="module")
def repository(copy_of):
    commit(folder := copy_of(RELEASE), "base", {"Dockerfile": "ARG VLLM_TAG=v0.26.0\n"})
    git(folder, "switch", "-c", "work")
    return folder


@pytest.fixture
def gate(repository, tmp_path):
    def gate(*flags):
        files = "--json", tmp_path / "r.json", "--markdown", tmp_path / "r.md"
        result = ascendsim("gate", repository, "--jobs", 1, *files, *flags)
        assert result.returncode in (0, 1, 3), result.stderr
        return result.returncode, json.loads((tmp_path / "r.json").read_text()), (tmp_path / "r.md").read_text()

    yield gate
    git(repository, "restore", ".")


def before_sampling(repository, *lines):
    body = "".join(f"        {line}\n" for line in lines)
    edit(
        repository / RUNNER,
        SAMPLE,
        f"{SAMPLE}self, *args):\n{body}        return self._sample_tokens(*args)\n\n    def _sample_tokens(",
    )


def test_a_comment_runs_nothing(repository, gate):
    edit(repository / RUNNER, "import torch\n", "import torch  # a comment\n")
    code, report, summary = gate()
    assert (code, report["cells"], "no cell ran" in summary) == (0, [], True)


def test_a_new_sync_fails_and_a_line_that_no_cell_reaches_is_listed(repository, gate, tmp_path):
    before_sampling(repository, "torch.npu.synchronize()", "if not self.device:", "    print('<never>')")
    files = "--coverage", tmp_path / "lcov.info", "--html", tmp_path / "r.html"
    code, report, summary = gate("--cell", "usual", *files)
    [worse] = report["regressions"]
    assert (code, "syncs instead of" in worse["what"], RUNNER in worse["what"]) == (1, True, True)
    [line] = report["unreached"][RUNNER]
    assert "<never>" in (repository / RUNNER).read_text().splitlines()[line - 1]
    assert f"{RUNNER}: {line}, because `not self.device` was never true" in summary
    assert f"DA:{line},0" in (tmp_path / "lcov.info").read_text().partition(f"SF:{RUNNER}")[2].partition("SF:")[0]
    assert "syncs instead of" in (tmp_path / "r.html").read_text()


@pytest.mark.releases
@pytest.mark.parametrize(
    ("copy", "code"),
    [
        ("torch.zeros(4).to(self.device, non_blocking=True)", 1),
        ("torch.zeros(4, pin_memory=True).to(self.device)", 1),
        ("torch.zeros(4, pin_memory=True).to(self.device, non_blocking=True)", 0),
    ],
    ids=["pageable", "blocking", "neither"],
)
def test_a_new_copy_is_a_regression_only_if_the_host_waits_for_it(repository, gate, copy, code):
    before_sampling(repository, copy)
    own, report, _ = gate("--cell", "usual")
    assert (own, bool(report["costlier"])) == (code, True)
    assert all("blocking_copies" in each["what"] for each in report["regressions"])


@pytest.mark.releases
@pytest.mark.parametrize(
    ("works_if", "code"), [("self.model_config.enforce_eager is False", 0), ("False", 1)], ids=["partly", "never"]
)
def test_a_lifted_refusal_fails_the_gate_only_if_what_it_allows_never_works(repository, gate, works_if, code):
    start = "        with _torch_cuda_wrapper():\n            super().__init__(vllm_config, device)\n"
    edit(repository / RUNNER, start, f"{start}        raise NotImplementedError('This is not supported.')\n")
    commit(repository, "refuse", {})
    git(repository, "restore", "--source", "HEAD~1", ".")
    before_sampling(repository, f"assert {works_if}")
    own, report, summary = gate("--base", f"{repository}@HEAD", "--cell", "graphs=eager")
    git(repository, "reset", "--hard", "HEAD~1")
    assert (own, bool(report["uncovered"]), "did not get as far" in summary) == (code, not code, not code)


@pytest.mark.releases
def test_a_users_scenario_script_program_and_test_each_see_what_no_cell_does(repository, gate, write):
    before_sampling(repository, "assert self.max_num_reqs != 5")
    making = "from vllm import LLM\ndef test_it():\n    LLM('qwen3-tiny', max_num_seqs=5).generate('a')\n"
    files = [
        write("model: qwen3-tiny\ninstances: {server: {args: {max-num-seqs: 5}}}"),
        write("vllm serve qwen3-tiny --max-num-seqs 5", "launch.sh"),
        write(f"{making}test_it()", "program.py"),
        write(making, "test_own.py"),
    ]
    code, report, _ = gate("--cell", "usual", *(word for file in files for word in ("--with", file)))
    worse = {each["cell"].rpartition("/")[2] for each in report["regressions"]}
    assert (code, worse) == (1, {"scenario.yaml", "launch.sh", "program.py", "test_own.py::test_it"})


@pytest.mark.releases
def test_a_known_failure_and_a_harmless_change_pass(repository, gate):
    before_sampling(repository, "pass")
    code, report, _ = gate("--cell", "usual", "--cell", "MooncakeConnectorV1/kv_both/tp=1to1")
    assert (code, sorted(cell["verdict"] for cell in report["cells"]), report["unreached"]) == (0, ["fail", "pass"], {})


@pytest.mark.releases
def test_a_crash_that_needs_two_values_is_found_first(repository, gate):
    edit(
        repository / BALANCE,
        "    def balance_gather(self):\n",
        "    def balance_gather(self):\n        assert not self._balance_enabled\n",
    )
    code, report, _ = gate("--exit-first")
    assert (code, len(report["cells"]) < 4, report["findings"][0]["where"].startswith(BALANCE)) == (1, True, True)


UNUSED = "vllm_ascend/distributed/kv_transfer/kv_pool/ascend_store/backend/memcache_backend.py"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("def broken(self)", "does not compile"),
        pytest.param("from vllm_ascend.utils import no_such_name", "importing it fails", marks=pytest.mark.releases),
    ],
)
def test_a_file_that_no_cell_imports_is_still_compiled_and_imported(repository, gate, line, words):
    (repository / UNUSED).write_text(f"{(repository / UNUSED).read_text()}\n{line}\n")
    code, report, summary = gate("--exit-first")
    assert (code, [each["cell"] for each in report["regressions"]], words in summary) == (1, [UNUSED], True)


@pytest.mark.releases
def test_a_change_that_no_cell_has_run_is_not_green(repository, gate):
    edit(repository / UNUSED, "    def exists(", "    def never(self):\n        return 1\n\n    def exists(")
    code, report, summary = gate("--cell", "usual")
    assert (code, report["verdict"], "none of its changed statements ran" in summary) == (3, "unsupported", True)


@pytest.mark.releases
def test_a_sync_in_an_unchanged_file_is_seen_without_a_kept_run(repository, gate):
    before_sampling(repository, "self._sync_device()")
    edit(repository / RUNNER, "    def _sync_device(", "    def _other_sync(")
    edit(repository / RUNNER, "self._sync_device()", "GPUModelRunner._sync_device(self)")
    code, report, _ = gate("--cell", "graphs=eager")
    assert (code, "syncs instead of" in report["regressions"][0]["what"]) == (1, True)
