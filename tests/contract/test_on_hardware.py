"""These tests run on NPUs. All that they learn goes into the folder npu-report."""

import json

import pytest
from command import ascendsim
from new_report import FOLDER

from ascendsim import load
from ascendsim.scenario.loading import bundled
from ascendsim_backend.npu_binding import detected_device

pytestmark = pytest.mark.npu


def report_of(name, *arguments):
    (folder := FOLDER / name).mkdir(parents=True, exist_ok=True)
    done = ascendsim(*arguments, "--json", folder / "report.json")
    (folder / "output.txt").write_text(done.stdout + done.stderr)
    assert (folder / "report.json").exists(), done.stderr
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize("name", [name for name in bundled() if not load(name).matrix])
def test_a_bundled_scenario_ends_as_in_the_simulator(name):
    report = report_of(name, "run", name, "--backend=npu", "--compare=sim", "--logs", FOLDER / name / "logs")
    # A scenario that is written for another release may be refused. Then the simulator must refuse it at the same line.
    assert report["verdict"] in ("pass", "refused" if load(name).target else "pass"), report["findings"]
    assert report["comparison"]["differences"] == []


def test_a_recorded_profile_gives_a_calibrated_device():
    bubble = report_of("profile", "bubble", "decode-bubble", "--backend=npu", "--logs", FOLDER / "profile" / "logs")
    assert (bubble["verdict"], bubble["timing"]) == ("pass", "measured")
    assert 0 < bubble["per_step"]["bubble_ms"] < bubble["per_step"]["step_ms"]
    device, scenario = FOLDER / "device.yaml", ("decode-bubble", "--target=installed")
    fitting = "--profile", bubble["recording"]["profile"], f"--set=device={detected_device()}", "--save", device
    report_of("calibration", "calibrate", *scenario, *fitting)
    again = report_of("calibrated", "bubble", *scenario, f"--set=device={device}")
    assert (again["verdict"], again["timing"]) == ("pass", "calibrated")
