import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from command import COMMAND, ascendsim

pytestmark = pytest.mark.target("0.26.0rc1", group="cli")


def test_the_printed_command_replays_the_run_to_the_same_digest(target, tmp_path):
    first = ascendsim("run", "kv-pool", "--target", target, "--seed", 3, "--runner", "light", "--json", tmp_path / "r")
    assert (first.returncode, first.stdout.split()[0]) == (0, "PASS"), first.stderr
    report = json.loads((tmp_path / "r").read_text())
    again = ascendsim(*report["replay"].split()[1:], "--verbose")
    assert f"digest {report['digest']}" in again.stdout
    assert " first/engine" in again.stderr
    assert " first/engine" not in first.stderr


def working_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [link] * os.readlink(link).startswith(str(folder))
        except OSError:
            continue
    return found


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process_behind(target, tmp_path, ending):
    arguments = ["run", "single", "--target", target, "--runner", "light", "--set=workload={requests: 99999, rate: 9}"]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            assert any(line.startswith("Serving") for line in run.stderr)
            assert len(working_in(tmp_path)) >= 3
            run.send_signal(ending)
            assert "Traceback" not in run.communicate(timeout=60)[1]
        finally:
            run.kill()
    deadline = time.monotonic() + 30
    while working_in(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not working_in(tmp_path)
    if ending == signal.SIGINT:
        assert (run.returncode, list(tmp_path.iterdir())) == (130, [])
