"""A breakpoint gives a pdb on the user's terminal, and the run then goes on."""

import os
import pty
import re
import select
import subprocess

import pytest
from command import COMMAND
from outcomes import edit

from ascendsim.targets.catalog import DEFAULT_TARGET

RELEASE = DEFAULT_TARGET
CONNECTOR = "vllm_ascend/distributed/kv_transfer/kv_p2p/mooncake_connector.py"
SMALL = ["--runner", "light", "--set", "workload.requests=1"]
PROMPT, PATIENCE_S = r"\(Pdb\) ", 25
pytestmark = pytest.mark.target(RELEASE)


class Session:
    def __init__(self, *arguments):
        self.screen, own = pty.openpty()
        self.process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdin=own, stdout=own, stderr=own)
        os.close(own)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)

    def until(self, wanted):
        seen = b""
        while not re.search(wanted.encode(), seen):
            assert select.select([self.screen], [], [], PATIENCE_S)[0], seen
            try:
                seen += os.read(self.screen, 4096)
            except OSError:
                pytest.fail(f"It has ended after {seen.decode()}")
        return seen.decode()

    def say(self, line, until=PROMPT):
        os.write(self.screen, f"{line}\n".encode())
        return self.until(until)


@pytest.fixture(scope="module")
def with_breakpoints(copy_of):
    checkout = copy_of(RELEASE)
    for first in ("    def _transfer_kv_cache_all_groups(", "    def update_state_after_alloc("):
        name = first.split()[1].rstrip("(")
        lines = "breakpoint()", "time.sleep(0.5)", f"return self._own{name}(*args)"
        body = f"{first}self, *args):\n" + "".join(f"        {line}\n" for line in lines)
        edit(checkout / CONNECTOR, first, f"{body}    def _own{name}(")
    return checkout


def test_pdb_works_in_an_engine_and_in_a_connectors_thread(with_breakpoints):
    with Session("run", "pd-mooncake", "--target", with_breakpoints, *SMALL) as session:
        assert "Stopped in prefill (engine, MainThread)" in session.until(PROMPT)
        assert "'MooncakeConnector'" in session.say("p type(self).__name__")
        session.say("began = time.monotonic()")
        assert "0.0\r" in session.say("p time.monotonic() - began")
        assert "-> return self._own" in session.say("next")  # The other processes have run meanwhile.
        assert "0.5\r" in session.say("p round(time.monotonic() - began, 3)")
        while "ThreadPool" not in (shown := session.say("continue")):
            assert "MainThread" in shown
        assert "_handle_request" in session.say("where")
        while "digest" not in (shown := session.say("continue", until=f"digest|{PROMPT}")):
            assert "Stopped in" in shown
        assert "1 requests completed" in shown
        assert session.process.wait() == 0


@pytest.mark.releases
def test_a_breakpoint_without_a_terminal_is_bad_input(with_breakpoints):
    result = subprocess.run(
        [*COMMAND, "run", "pd-mooncake", "--target", with_breakpoints, *SMALL],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert f"{CONNECTOR}:" in result.stderr
    assert "needs a terminal" in result.stderr


@pytest.mark.releases
def test_pdb_opens_where_the_first_error_is_raised(copy_of):
    checkout = copy_of(RELEASE)
    edit(
        checkout / "vllm_ascend/worker/worker.py",
        "    def init_device(self):\n",
        "    def init_device(self):\n        lost = 7\n        {}[lost]\n",
    )
    with Session("run", "single", "--target", checkout, "--pdb", *SMALL) as session:
        assert "KeyError(7)" in session.until(PROMPT)
        assert "42" in session.say("p lost * 6")
        assert "KeyError: 7" in session.say("continue", until="digest")
        assert session.process.wait() == 1


@pytest.mark.releases
def test_a_breakpoint_in_a_mock_stops_too_and_quit_gives_no_verdict(write):
    file = write("class Wire:\n    def carry(self, message):\n        breakpoint()\n        return 0\n", "stopping.py")
    settings = "--set", "mocks.transport=stopping:Wire", "--set", f"folder={file.parent}"
    with Session("run", "pd-mooncake", "--target", RELEASE, *settings, *SMALL) as session:
        session.until(PROMPT)
        assert "'decode'" in session.say("p message.source")
        session.say("quit", until="the debugger has ended the run")
        assert session.process.wait() == 2
