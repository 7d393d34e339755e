"""The npu backend from end to end, in an environment where the CPU device is installed as torch_npu."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import stand_in_machine
from command import ascendsim
from stand_in_machine import RELEASE

on_the_stand_in = pytest.mark.target(RELEASE, group="cpu-npu")


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Runs a command of ascendsim's there, and gives its exit code and its JSON report."""
    env = stand_in_machine.make(folder := tmp_path_factory.mktemp("machine"))

    def run(*arguments):
        (report := folder / "report.json").unlink(missing_ok=True)
        command = [folder / "bin/python", "-m", "ascendsim", *arguments, "--json", report]
        done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
        print(done.stdout, done.stderr, file=sys.stderr)
        return done.returncode, json.loads(report.read_text()) if report.exists() else done.stderr

    return run


@pytest.mark.cpu
@on_the_stand_in
def test_a_pool_serves_on_the_installed_target(machine):
    code, report = machine("run", "kv-pool", "--backend=npu", "--set=workload.requests=2")
    assert (code, report["backend"], report["target"], report["metrics"]["completed"]) == (0, "npu", "installed", 2)


@pytest.mark.cpu
@on_the_stand_in
def test_a_recorded_bubble_feeds_calibrate(machine):
    model = "--set=model=qwen3-tiny"
    code, report = machine("bubble", "decode-bubble", "--backend=npu", model)
    assert (code, report["timing"]) == (0, "measured")
    folder = Path(report["logs"])
    fitting = "--profile", report["recording"]["profile"], "--target", RELEASE, "--save", folder / "fitted.yaml"
    assert ascendsim("calibrate", "decode-bubble", "--runner=light", model, *fitting).returncode == 0
    assert "profile" in (folder / "fitted.yaml").read_text()


@pytest.mark.cpu
@on_the_stand_in
def test_too_few_devices_and_another_target_are_refused(machine):
    code, error = machine("run", "single", "--backend=npu", "--set=instances.server.args.tensor-parallel-size=4")
    assert (code, "more devices than the 2" in error) == (2, True)
    code, error = machine("run", "single", "--backend=npu", "--target=0.35.0rc1")
    assert (code, f"vllm-ascend {RELEASE}" in error) == (2, True)


@pytest.mark.cpu
@on_the_stand_in
def test_the_doctor_finds_what_is_there(machine):
    found = {check["name"]: check["status"] for check in machine("doctor")[1]["checks"]}
    assert {found[name] for name in ("torch_npu", "devices", "vllm", "vllm-ascend", "Mooncake")} == {"ok"}
    assert found["CANN"] == "error"


def test_the_doctor_gives_a_remedy_for_all_that_is_missing(tmp_path):
    assert ascendsim("doctor", "--json", tmp_path / "r", ASCEND_HOME_PATH="").returncode == 1
    checks = {check["name"]: check for check in json.loads((tmp_path / "r").read_text())["checks"]}
    for name in ("CANN", "torch_npu", "devices", "vllm-ascend", "Mooncake"):
        assert (checks[name]["status"], bool(checks[name]["remedy"])) == ("error", True)
