import zipfile

import pytest

from ascendsim.targets import pip


@pytest.fixture
def install(tmp_path, monkeypatch):
    wheels = {"one": ["space/one.py", "whole/__init__.py"], "two": ["space/two.py", "whole/__init__.py", "whole/b.py"]}
    for name, files in wheels.items():
        with zipfile.ZipFile(tmp_path / f"{name}-1-py3-none-any.whl", "w") as wheel:
            for file in files:
                wheel.writestr(file, name)
            wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
            wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{name}-1.dist-info/RECORD", "")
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
