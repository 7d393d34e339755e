"""The npu backend from end to end, in an environment where the CPU device is installed as torch_npu."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from command import ascendsim

from ascendsim.launch.environment import VIRTUAL_DEVICE_ENV
from ascendsim.targets.cache import Cache
from ascendsim.targets.runtime import ensure_serving
from ascendsim.targets.target import resolve
from ascendsim_backend.mooncake_wheel import ensure_mooncake

RELEASE = "0.26.0rc1"
on_the_stand_in = pytest.mark.target(RELEASE, group="cpu-npu")


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Runs a command of ascendsim's there, and gives its exit code and its JSON report."""
    folder, cache = tmp_path_factory.mktemp("machine"), Cache()
    target, mooncake = resolve(RELEASE, None, cache), ensure_mooncake(cache)
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/*/site-packages")
    shutil.copy(Path(__file__).parent.parent / "support" / "stand_in_npu.py", site / "torch_npu.py")
    (info := site / "torch_npu-2.10.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: torch_npu\nVersion: 2.10.0\n")
    (info / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    paths = [target.vllm.root, target.ascend.root, *target.runtime, ensure_serving(target.vllm, cache), mooncake.folder]
    ours = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    (site / "machine.pth").write_text("\n".join([*map(str, paths), ours]))
    (folder / "bin/mooncake_master").symlink_to(mooncake.master)
    (folder / "small.yaml").write_text("base: 910b3\nhbm_bytes: 1.5e9\nreserved_bytes: 0\n")
    env = {**os.environ, **VIRTUAL_DEVICE_ENV, "TORCH_DEVICE_BACKEND_AUTOLOAD": "1", "ASCEND_RT_VISIBLE_DEVICES": "5,7"}
    env |= {"LD_LIBRARY_PATH": str(mooncake.libraries), "PYTHONPYCACHEPREFIX": str(target.bytecode)}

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
    code, report = machine("run", "kv-pool", "--backend=npu", "--set=device=small.yaml", "--set=workload.requests=2")
    assert (code, report["backend"], report["target"], report["metrics"]["completed"]) == (0, "npu", "installed", 2)


@pytest.mark.cpu
@on_the_stand_in
def test_a_recorded_bubble_feeds_calibrate(machine):
    settings = "--set=device=small.yaml", "--set=model=qwen3-tiny"
    code, report = machine("bubble", "decode-bubble", "--backend=npu", *settings)
    assert (code, report["timing"]) == (0, "measured")
    folder = Path(report["logs"])
    fitting = "--profile", report["recording"]["profile"], "--target", RELEASE, "--save", folder / "fitted.yaml"
    assert ascendsim("calibrate", "decode-bubble", "--runner=light", settings[1], *fitting).returncode == 0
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
