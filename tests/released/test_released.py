"""What a release's docs show keeps working, and what it has stored opens. Each folder is a release's: never edit it."""

import contextlib
import dataclasses
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import surface
import typer.main
from command import ascendsim
from faulty_logs import LOGS, judge
from outcomes import assert_passes, errors

from ascendsim import load
from ascendsim.cli import app
from ascendsim.report.comparing.baseline import read_baseline
from ascendsim.report.matrix import CellReport
from ascendsim.report.readers.metrics import Metrics
from ascendsim.scenario.devices import find_device
from ascendsim.scenario.loading import load_recipes

FOLDER, LAST = Path(__file__).with_name("ab36c5c"), Path(__file__).with_name("a77c3cc")
SURFACE, MEANING = (json.loads((FOLDER / name).read_text()) for name in ("surface.json", "meaning.json"))


def lost(old, new, path=""):
    """Lists what `old` has and `new` lacks or changes. A later release may add keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old for each in lost(old[key], new.get(key, "missing"), f"{path}/{key}")]
    if isinstance(old, list) and isinstance(new, list | tuple) and len(old) == len(new):
        return [each for pair in zip(old, new, strict=True) for each in lost(*pair, path)]
    return [] if old == new else [f"{path}: {old} is now {new}"]


def test_the_comparison_allows_additions_and_nothing_else():
    assert not lost({"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}], "d": 3})
    assert len(lost({"a": {"b": 1, "c": 2}}, {"a": {"b": 2}})) == 2


def parse(words):
    """Reads a command's options and arguments, and runs nothing."""
    command, rest = typer.main.get_command(app), words[1:]
    while hasattr(command, "commands"):
        command, rest = command.commands[rest[0]], rest[1:]
    command.make_context(words[0], rest)


@pytest.mark.parametrize("command", (LAST / "commands.txt").read_text().splitlines())
def test_a_command_of_the_docs_is_still_understood(command):
    parse(shlex.split(command))


def test_an_unknown_option_is_not_understood():
    with pytest.raises(Exception, match="No such option"):
        parse(["ascendsim", "fuzz", "single", "--no-such-option"])


def test_reports_keep_their_fields():
    assert not lost(
        {name: dict.fromkeys(fields, True) for name, fields in SURFACE["reports"].items()}, surface.report_fields()
    )
    assert set(SURFACE["metrics"]) <= Metrics().result().keys()


def test_the_stored_files_use_every_key():
    text = "".join(file.read_text() for file in FOLDER.glob("*.yaml"))
    assert [key for key in SURFACE["scenario keys"] if f"{key}:" not in text] == []


@pytest.mark.parametrize("name", ["every-key.yaml", "drawn.yaml", "traced.yaml"])
def test_a_scenario_keeps_its_meaning(name):
    assert not lost(MEANING[name], load(FOLDER / name).model_dump(mode="json"))


def test_recipes_and_a_device_profile_keep_their_meaning():
    recipes = {name: each.model_dump(mode="json") for name, each in load_recipes(FOLDER / "recipes.yaml").items()}
    assert not lost(MEANING["recipes.yaml"], recipes)
    assert not lost(MEANING["device.yaml"], dataclasses.asdict(find_device(load(FOLDER / "every-key.yaml"))))


@pytest.mark.parametrize("old", LOGS)
def test_a_baseline_knows_each_of_its_findings_and_no_other(old):
    def is_worse(log):
        what = dict.fromkeys(("scenario", "target", "vllm", "backend", "runner", "digest"), "x")
        cell = CellReport(verdict="pass", seed=0, findings=judge(log), name=old, values={}, **what)
        return bool(baseline.regressions([cell], old.__eq__))

    baseline = read_baseline(FOLDER / "each-finding.json")
    # A refusal is never worse than a failure.
    assert {name for name, log in LOGS.items() if not is_worse(log)} == {old, "refusal"}


def test_what_check_and_calibrate_have_saved_keeps_its_meaning(write):
    meaning = json.loads((LAST / "meaning.json").read_text())
    assert not lost(meaning["checked.yaml"], load(LAST / "checked.yaml").model_dump(mode="json"))
    device = find_device(load(write(json.dumps({"instances": {"a": {}}, "device": str(LAST / "device.yaml")}))))
    assert not lost(meaning["device.yaml"], dataclasses.asdict(device))


@pytest.mark.target("0.26.0rc1", group="released")
@pytest.mark.releases
def test_the_programs_of_the_docs_run(play):
    assert subprocess.run([sys.executable, "-B", LAST / "program.py"]).returncode == 0
    with contextlib.chdir(LAST):
        assert errors(play("pd-mooncake", "mocks.transfer=lossy:SkipsASegment")) == ["wrong-kv"]
        assert_passes(play("pd-mooncake", "mocks.wrapper=lossy:Slow"))


@pytest.mark.target("0.26.0rc1", group="released")
@pytest.mark.parametrize(
    "release", [pytest.param(FOLDER, marks=pytest.mark.releases), LAST], ids=lambda path: path.name
)
def test_a_stored_matrix_report_is_still_a_baseline(target, release):
    result = ascendsim("matrix", FOLDER / "faulty.yaml", "--baseline", release / "baseline.json", "--jobs", 1)
    assert (result.returncode, "12 cells, 2 pass, 8 fail, 2 refused" in result.stdout) == (0, True), result.stdout


@pytest.mark.target("0.26.0rc1", group="released")
def test_a_program_with_its_own_mocks_gets_the_same_answers(target):
    result = subprocess.run([sys.executable, "-B", FOLDER / "program.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == json.loads((FOLDER / "program.json").read_text())
