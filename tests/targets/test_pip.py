import zipfile
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from ascendsim.targets import pip, runtime
from ascendsim.targets.cache import Cache


def write_wheel(folder, name, files, metadata=""):
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        for file in files:
            wheel.writestr(file, name)
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{metadata}")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")


@pytest.fixture
def install(tmp_path, monkeypatch):
    write_wheel(tmp_path, "one", ["space/one.py", "whole/__init__.py"])
    write_wheel(tmp_path, "two", ["space/two.py", "whole/__init__.py", "whole/b.py"])
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    return lambda *names: pip.install_groups([[name] for name in names], tmp_path / "runtime", tmp_path)


def test_pips_that_run_at_once_share_a_namespace_and_never_mix_a_package(install, tmp_path):
    first, missing, second = install("one", "absent", "two")
    assert (first, type(missing), second) == (None, pip.UnavailableError, None)
    found = {str(file.relative_to(tmp_path / "runtime")): file.read_text() for file in tmp_path.glob("runtime/*/*.py")}
    assert found == {"space/one.py": "one", "space/two.py": "two", "whole/__init__.py": "one"}


def test_a_missing_wheel_is_named_also_if_the_user_has_a_constraint_on_it(install, tmp_path, monkeypatch):
    (constraints := tmp_path / "constraints.txt").write_text("one<=5\n")
    monkeypatch.setenv("PIP_CONSTRAINT", str(constraints))
    (missing,) = install("one==1+cpu")
    assert isinstance(missing, pip.UnavailableError)
    assert "one==1+cpu" in str(missing)
    assert install("one==1") == [None]


def test_the_cuda_build_of_torch_keeps_its_libraries_and_loses_its_triton(install, tmp_path, monkeypatch):
    write_wheel(tmp_path, "torch", ["torch/__init__.py"], "Requires-Dist: triton\nRequires-Dist: nvidia\n")
    for name in ("triton", "nvidia"):
        write_wheel(tmp_path, name, [f"{name}/__init__.py"])
    monkeypatch.setattr(runtime, "_PINS", [Requirement("one==1"), Requirement("torch==1")])
    monkeypatch.setattr(runtime, "_BASE", {"one": "1", "torch": "1"})
    monkeypatch.setattr(runtime, "_MOST_PIPS", 1)
    tree = SimpleNamespace(requirements=list)
    (base,) = runtime.ensure_runtime(tree, tree, Cache(tmp_path / "cache"), None)
    assert {path.name.partition("-")[0] for path in base.iterdir()} == {"one", "space", "whole", "torch", "nvidia"}
