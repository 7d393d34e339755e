"""These tests need the warm server's main process, and no target."""

import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
from command import ascendsim
from leftovers import comes_true, working_in

from ascendsim.sim.processes.warm import address, client
from ascendsim.sim.processes.warm.stamps import Stamps


def start_keeper(idle_s=600):
    address.folder().mkdir(0o700)
    command = [sys.executable, "-P", "-m", "ascendsim.sim.processes.warm.keeper", address.folder(), str(idle_s)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return client.status().pid


def test_without_a_server_the_status_fails_and_nothing_is_made(own_runtime):
    assert [ascendsim("warm", flag).returncode for flag in ("--status", "--stop")] == [1, 0]
    assert not list(own_runtime.iterdir())


def test_an_idle_server_ends_and_leaves_nothing(own_runtime):
    start_keeper(idle_s=3)
    assert working_in(own_runtime)
    assert comes_true(lambda: not working_in(own_runtime) and not list(own_runtime.iterdir()), 60)


def test_stop_ends_a_server_that_is_stuck(own_runtime):
    os.kill(start_keeper(), signal.SIGSTOP)
    status = ascendsim("warm", "--status")
    assert (status.returncode, "--stop" in status.stderr) == (2, True)
    assert "has ended" in ascendsim("warm", "--stop").stdout
    assert not working_in(own_runtime)


def test_a_server_of_another_ascendsim_is_replaced(own_runtime, monkeypatch):
    old, identity, others = start_keeper(), address.identity, [b"other"]
    monkeypatch.setattr(address, "identity", lambda: others.pop() if others else identity())
    monkeypatch.setattr(client, "_start", lambda start=client._start: (others.append(b"other"), start()))
    assert client.status().pid != old
    assert not psutil.pid_exists(old) or psutil.Process(old).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("spoil", ["mode", "link"])
def test_a_folder_that_others_could_use_is_refused(spoil, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    if spoil == "link":
        (tmp_path / "elsewhere").mkdir(0o700)
        address.folder().symlink_to(tmp_path / "elsewhere")
    else:
        address.folder().mkdir()
        address.folder().chmod(0o770)
    status = ascendsim("warm", "--status")
    assert (status.returncode, "only you can use" in status.stderr) == (2, True)


def test_only_a_peer_with_our_uid_is_accepted(monkeypatch):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert address.own_peer(ours) == os.getpid()
        monkeypatch.setattr(os, "geteuid", lambda uid=os.geteuid(): uid + 1)  # noqa: B008
        with pytest.raises(PermissionError):
            address.own_peer(ours)


def test_a_file_that_was_written_while_it_was_read_counts_as_changed(write):
    file, racing, calm = write("1"), Stamps(), Stamps()
    racing.add([str(file)], time.time_ns() - 10**10)
    calm.add([str(file)], time.time_ns() + 10**10)
    assert (racing.changed(), calm.changed()) == (str(file), None)


def test_an_editors_own_files_do_not_change_a_folder(write, tmp_path):
    (stamps := Stamps()).add([str(tmp_path)])
    for name in (".module.py.swp", "module.py~", "#module.py#"):
        write("", name)
    assert stamps.changed() is None
    write("", "module.py")
    assert stamps.changed() == str(tmp_path)
