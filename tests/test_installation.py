import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.releases
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_it_runs_a_bundled_scenario_and_a_program(tmp_path, source):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
        [requirement] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    subprocess.run([tmp_path / "env/bin/pip", "install", "-q", requirement], check=True)
    result = subprocess.run([tmp_path / "env/bin/ascendsim", "run", "single"], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stdout[:4]) == (0, b"PASS"), result.stderr
    script = shutil.copy(ROOT / "examples/offline.py", tmp_path)
    result = subprocess.run([tmp_path / "env/bin/ascendsim", "python", script], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stdout) == (0, b"8 tokens\n8 tokens\n"), result.stderr
