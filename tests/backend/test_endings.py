import ctypes
import os
import signal
import subprocess

import pytest
from command import COMMAND
from leftovers import comes_true, working_in

pytestmark = pytest.mark.target("0.26.0rc1", group="cpu-endings")

CLONE_NEWUSER = 0x10000000


@pytest.fixture
def start(target, scratch, tmp_path):
    runs, logs = [], tmp_path

    def start(*arguments, before=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)):
        command = [*COMMAND, "run", "single", "--backend", "cpu", "--target", target, "--logs", logs, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        runs.append(subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}, preexec_fn=before, **pipes))
        return runs[-1], scratch, logs

    yield start
    for run in runs:
        run.kill()
        run.communicate()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        pytest.param("--set=instances.server.args.no-such-flag=1", 1, "REFUSED", marks=pytest.mark.cpu),
        ("--timeout=3", 3, "Raise --timeout"),
    ],
)
def test_a_failed_start_or_a_time_out_leaves_only_the_logs(start, arguments, code, words):
    run, scratch, logs = start(arguments)
    assert words in run.communicate(timeout=900)[0]
    assert (run.returncode, working_in(scratch), list(scratch.iterdir())) == (code, [], [])
    assert len(list(logs.glob("*/server.log"))) == 1


@pytest.mark.cpu
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_only_the_logs(start, ending):
    run, scratch, logs = start("--set=workload={requests: 9999, concurrency: 1}")
    assert comes_true(lambda: any("/v1/completions HTTP" in log.read_text() for log in logs.glob("*/server.log")), 900)
    assert len(working_in(scratch)) >= 2
    run.send_signal(ending)
    assert "Traceback" not in run.communicate(timeout=60)[0]
    assert comes_true(lambda: not working_in(scratch), 0 if ending == signal.SIGINT else 30)
    assert list(logs.glob("*/server.log"))


def test_without_a_network_namespace_it_says_what_would_listen_and_starts_nothing(start):
    # A user without an id in its namespace can make no further one.
    run, _, logs = start(before=lambda: ctypes.CDLL(None).unshare(CLONE_NEWUSER))
    output = run.communicate(timeout=900)[0]
    assert (run.returncode, "every address" in output, "--host-network" in output) == (2, True, True), output
    assert not list(logs.glob("*/server.log"))
