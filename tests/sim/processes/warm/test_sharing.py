"""Commands use a warm server when it is there, and lose only time when it fails."""

import contextlib
import json
import os
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from command import COMMAND, ascendsim

from ascendsim import load
from ascendsim.events import RequestEnded
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.sim.processes.warm import client
from ascendsim.targets.catalog import DEFAULT_TARGET

pytestmark = pytest.mark.target(DEFAULT_TARGET, group="warm")


def on_a_terminal(*arguments, **env):
    """Return what the command wrote to standard error."""
    ours, theirs = pty.openpty()
    command, written = [*COMMAND, *map(str, arguments)], b""
    with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        try:
            while chunk := os.read(ours, 1 << 16):
                written += chunk
        except OSError:
            os.close(ours)
    return written.decode(errors="replace")


@pytest.mark.releases
def test_two_commands_share_the_server_and_get_the_digest_of_a_cold_run(kept_checkout, tmp_path):
    def run(name, **env):
        said = on_a_terminal("run", "pd-mooncake", "--target", kept_checkout, "--json", tmp_path / name, **env)
        report = json.loads((tmp_path / name).read_text())
        return report["verdict"], report["digest"], said.count("Tip: after `ascendsim warm"), "Importing" in said

    with ThreadPoolExecutor() as threads:
        first, second = threads.map(run, ["first", "second"])
    cold = run("cold", XDG_RUNTIME_DIR=str(tmp_path))
    assert cold == ("pass", cold[1], 1, True)
    assert first[:3] == second[:3] == ("pass", cold[1], 0)
    assert run("third") == ("pass", cold[1], 0, False)


def test_the_status_names_the_target(kept_checkout, tmp_path):
    status = ascendsim("warm", "--status", "--json", tmp_path / "status.json")
    assert (status.returncode, str(kept_checkout) in status.stdout) == (0, True)
    assert json.loads((tmp_path / "status.json").read_text())["targets"] == [str(kept_checkout)]


@pytest.mark.releases
def test_a_run_whose_processes_are_killed_starts_again_cold_and_shows_each_event_once(kept_checkout):
    scenario, ended = load("single", overrides=["runner=light"]), []

    def kill_once(event):
        if isinstance(event, RequestEnded) and event.request >= 0:
            ended.append(event.request)
            if len(ended) == 3:
                for process in psutil.Process(client.status().pid).children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):  # it dies with its parent
                        if process.cwd().startswith(str(servers.scratch)):
                            process.kill()

    with ServerPool() as servers:
        undisturbed = replay(scenario, Options(str(kept_checkout)), servers)
        assert not servers.cold_targets
        disturbed = replay(scenario, Options(str(kept_checkout), observers=(kill_once,)), servers)
        assert servers.cold_targets
    assert (disturbed.verdict, disturbed.digest) == ("pass", undisturbed.digest)
    assert sorted(ended) == list(range(8))
