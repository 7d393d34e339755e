"""Each command of the README runs as it is written, in a shell."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from repositories import commit

ROOT = Path(__file__).parent.parent
BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text().replace("\\\n", ""), re.S)
# test_installation.py runs the installation. `.ci/run` is this very suite.
COMMANDS = [line[line.index("ascendsim ") :] for block in BLOCKS for line in block.splitlines() if "ascendsim " in line]
FAILING = ("run pool-consumer-load", "check examples", "fuzz")  # The README shows what these find.


def case(command):
    return pytest.param(command, marks=pytest.mark.cpu if "--backend cpu" in command else pytest.mark.releases)


@pytest.mark.parametrize("command", [case(each) for each in COMMANDS])
def test_a_command_gives_what_the_readme_says(command, tmp_path, copy_of, scratch):
    shutil.copytree(ROOT / "examples", tmp_path / "clone/examples")
    if "../vllm-ascend" in command:
        checkout = shutil.move(copy_of("0.26.0rc1"), tmp_path / "vllm-ascend")
        commit(checkout, "base", {"Dockerfile": "ARG VLLM_TAG=v0.26.0\n"})
    is_matrix = " matrix " in command
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path / "clone", "env": os.environ | {"PATH": path, "XDG_RUNTIME_DIR": str(scratch)}}
    try:
        written = command + " --json report.json" * is_matrix
        result = subprocess.run(["bash", "-c", written], capture_output=True, text=True, **options)
    finally:
        subprocess.run(["bash", "-c", "ascendsim warm --stop"], capture_output=True, **options)
    assert "bug in ascendsim" not in result.stdout
    if is_matrix:
        cells = json.loads((tmp_path / "clone/report.json").read_text())["cells"]
        assert len(cells) > 50
        assert [gap for cell in cells for gap in cell["unsupported"] if gap["traceback"]] == []
    else:
        assert result.returncode == any(f"ascendsim {each}" in command for each in FAILING), result.stdout[-2000:]
