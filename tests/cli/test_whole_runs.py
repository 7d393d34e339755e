import json
import os
import signal
import subprocess

import pytest
from command import COMMAND, ascendsim
from leftovers import comes_true, working_in

from ascendsim.targets.catalog import DEFAULT_TARGET

pytestmark = pytest.mark.target(DEFAULT_TARGET, group="cli")


def test_the_printed_command_replays_the_run_to_the_same_digest(target, tmp_path):
    first = ascendsim("run", "kv-pool", "--target", target, "--seed", 3, "--runner", "light", "--json", tmp_path / "r")
    assert (first.returncode, first.stdout.split()[0]) == (0, "PASS"), first.stderr
    report = json.loads((tmp_path / "r").read_text())
    again = ascendsim(*report["replay"].split()[1:], "--verbose")
    assert f"digest {report['digest']}" in again.stdout
    assert " first/engine" in again.stderr
    assert " first/engine" not in first.stderr


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("run", signal.SIGINT),
        ("run", signal.SIGKILL),
        pytest.param("matrix", signal.SIGINT, marks=pytest.mark.releases),
    ],
)
def test_an_interrupted_run_leaves_no_process_behind(target, scratch, command, ending):
    arguments = [
        command,
        "single",
        "--target",
        target,
        "--runner",
        "light",
        "--set=workload={requests: 99999, rate: 9}",
    ]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            assert comes_true(lambda: len(working_in(scratch)) >= 3, 300)
            run.send_signal(ending)
            assert "Traceback" not in run.communicate(timeout=60)[1]
        finally:
            run.kill()
    assert comes_true(lambda: not working_in(scratch), 30)
    if ending == signal.SIGINT:
        assert (run.returncode, list(scratch.iterdir())) == (130, [])


@pytest.mark.releases
def test_a_matrix_is_gated_by_its_baseline_and_a_slow_cell_takes_no_other(target, write, tmp_path):
    cells = "matrix: {instances.a.args.max-model-len: [100, 1000], workload.requests: [1, 999999]}"
    scenario = write(f"runner: light\nworkload: {{concurrency: 1}}\ninstances: {{a: {{}}}}\n{cells}")
    chosen = "--cell", "*=1", "--cell", "*len=1000,*", "--timeout", 15, "--target", target
    first = ascendsim("matrix", scenario, *chosen, "--json", tmp_path / "old.json")
    verdicts = [cell["verdict"] for cell in json.loads((tmp_path / "old.json").read_text())["cells"]]
    assert (first.returncode, verdicts) == (1, ["fail", "pass", "unsupported"])
    again = ascendsim("matrix", scenario, "--cell", "*=1", "--target", target, "--baseline", tmp_path / "old.json")
    assert (again.returncode, again.stdout.split()[0]) == (0, "PASS")


@pytest.mark.releases
def test_the_locale_the_names_and_the_paths_change_no_digest(target, tmp_path):
    def digest(folder, **env):
        (tmp_path / folder).mkdir()
        (file := tmp_path / folder / "s.yaml").write_text("instances: {服务: {}}\nrunner: light", encoding="utf-8")
        result = ascendsim("run", file, "--target", target, "--json", tmp_path / folder / "r.json", **env)
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads((tmp_path / folder / "r.json").read_text())["digest"]

    other = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "USER": "别人", "TZ": "Asia/Shanghai"}
    assert digest("plain") == digest("部署 目录", **other)
