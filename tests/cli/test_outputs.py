"""A command loses no result, hides no crash of its own, and leaves nothing behind."""

import json
import subprocess
import sys
import tempfile

import pytest

from ascendsim import AscendsimError, cli, load
from ascendsim.files.saving import write_each
from ascendsim.findings import Gap
from ascendsim.sim.processes.scratch import own_scratch


def test_an_output_that_cannot_be_written_does_not_lose_the_others(tmp_path):
    with pytest.raises(AscendsimError, match="missing"):
        write_each((tmp_path / "missing" / "a.json", lambda: "a"), (tmp_path / "b.json", lambda: "b"))
    assert (tmp_path / "b.json").read_text() == "b"


def test_our_own_crash_exits_with_3_and_asks_for_a_report(monkeypatch, capsys):
    monkeypatch.setattr("ascendsim.replay.running.replay", lambda *arguments: 1 / 0)
    monkeypatch.setattr(sys, "argv", ["ascendsim", "run", "single"])
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    with pytest.raises(SystemExit) as exit:
        cli.main()
    shown = " ".join(capsys.readouterr().err.split())
    assert (exit.value.code, "ZeroDivisionError" in shown, "Please report it" in shown) == (3, True, True)
    assert "report" not in Gap("an op").meaning


@pytest.mark.parametrize("depth", [40, 5000])
def test_nesting_inside_a_flag_counts(write, depth):
    value = json.dumps('{"a":' * depth + "1" + "}" * depth)
    with pytest.raises(AscendsimError, match="nested deeper"):
        load(write(f"instances: {{server: {{args: {{additional-config: {value}}}}}}}"))


def test_the_next_run_removes_what_a_killed_one_left_and_nothing_else(scratch, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    code = "import os\nfrom ascendsim.sim.processes.scratch import *\nwith own_scratch(): os.kill(os.getpid(), 9)"
    with own_scratch() as living:
        subprocess.run([sys.executable, "-c", code], check=False)
        assert len(list(scratch.iterdir())) == 2
        with own_scratch() as new:
            assert set(scratch.iterdir()) == {living, new}
