import shutil
from pathlib import Path

import pytest

from ascendsim.programs.preparing import settings_of
from ascendsim.programs.script import run_script
from ascendsim.programs.suite import Suite
from ascendsim.replay.options import Options

collect_ignore = ["cases"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in its own copy of the cases, out of reach of our conftest.py files and of any hub."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(copy := shutil.copytree(Path(__file__).parent / "cases", tmp_path / "cases"))
    shutil.copy(Path(__file__).parents[2] / "examples/offline.py", copy)
    return copy


@pytest.fixture
def python(target, servers_for):
    def python(*words, on=None):
        name = str(on or target)
        return run_script(words, settings_of([], scale="cut"), Options(name), servers_for(name))

    return python


@pytest.fixture
def suite(target, servers_for):
    def suite(*words, on=None, base=None, jobs=1, timeout_s=None):
        options = Options(str(on or target), jobs=jobs, timeout_s=timeout_s)
        made = Suite(
            ["-p", "no:cacheprovider", *words], settings_of([], scale="cut"), options, base and str(base), None
        )
        return made.judge(servers_for(options.target))

    return suite
