import contextlib
import os
import signal
import subprocess

import pytest
from command import COMMAND, ascendsim
from edited_checkout import FILES, content
from leftovers import comes_true, working_in

from ascendsim.targets.catalog import DEFAULT_TARGET

pytestmark = pytest.mark.target(DEFAULT_TARGET, group="watch")
SCENARIO = "runner: light\ninstances: {server: {}}\nworkload: {requests: 1}\nmocks: {transport: 'wire:Wire'}\n"
WIRE = "from ascendsim.mocks import Wire\nWire.latency_s = 1 / %d\n"


@contextlib.contextmanager
def watching(scratch, *arguments):
    """Yield a function that returns the output of the next run."""
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments), "--watch"],
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:

        def next_run():
            lines = []
            while "Watching for changes" not in (line := command.stdout.readline()):
                assert line, "".join(lines)
                lines.append(line)
            return "".join(lines)

        try:
            yield next_run
            command.send_signal(signal.SIGINT)
            assert "Traceback" not in command.communicate(timeout=60)[0]
        finally:
            command.kill()
    assert comes_true(lambda: not working_in(scratch), 30)
    assert not list(scratch.iterdir())


@pytest.mark.releases
def test_run_follows_the_checkout_the_scenario_and_a_mock(checkout, write, scratch):
    scenario, wire = write(SCENARIO), write(WIRE % 1, "wire.py")
    with watching(scratch, "run", scenario, "--target", checkout) as next_run:
        assert "PASS" in next_run()

        (checkout / FILES["eager"]).write_text(content("eager", 7))
        output = next_run()
        assert "extra.py has changed" in output
        assert "The verdict changed from pass to fail.\nNew: start error in server: KeyError: 'saw 7000'" in output

        scenario.write_text(SCENARIO + "wrokload: 1\n")
        assert "scenario.yaml:5" in next_run()
        (checkout / FILES["eager"]).write_text(content("eager", 0))
        scenario.write_text(SCENARIO)
        assert "from fail to pass.\nGone: start error in server" in next_run()

        scenario.write_text(SCENARIO + "# a comment\n")
        assert "still pass, with the same findings, and the run is the same" in next_run()
        wire.write_text(WIRE % 0)
        assert "ZeroDivisionError" in next_run()


def test_check_follows_a_file_that_the_script_includes(write, scratch):
    settings = write("SIZE=(\n", "settings.sh")
    script = write(f"source {settings}\necho nothing\n", "start.sh")
    with watching(scratch, "check", script) as next_run:
        assert "error: " in next_run()
        settings.write_text("SIZE=2\n")
        assert "settings.sh has changed" in next_run()


@pytest.mark.releases
def test_what_no_edit_can_correct_ends_the_command():
    for arguments in (["check", "-"], ["bubble"]):
        assert ascendsim(*arguments, "--watch").returncode == 2
