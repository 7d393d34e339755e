"""What `--with` adds to a gate, and which tests a change brings."""

import pytest

from ascendsim import AscendsimError
from ascendsim.gate.additions import Program, read_additions
from ascendsim.gate.tests import edited_tests

SCENARIO = "model: qwen3-tiny\ninstances: {server: {}}\n"


def test_each_kind_of_file_is_told_apart(write):
    files = write(SCENARIO), write("print(1)", "program.py"), write("", "test_own.py")
    found = read_additions(list(map(str, files)), [])
    assert [(each.name, isinstance(each, Program)) for each in found.cells] == [
        (str(files[0]), False),
        (str(files[1]), True),
    ]
    assert found.tests == [str(files[2])]


def test_a_folder_stands_for_its_scenarios_and_a_matrix_for_its_cells(write):
    folder = write(f"{SCENARIO}matrix: {{seed: [1, 2]}}", "own/a.yaml").parent
    assert [each.scenario.seed for each in read_additions([str(folder)], []).cells] == [1, 2]


@pytest.mark.parametrize(("name", "words"), [("nothing.yaml", "no such file"), ("", "no test, scenario or launch")])
def test_a_path_that_adds_nothing_is_an_error(tmp_path, name, words):
    with pytest.raises(AscendsimError, match=words):
        read_additions([str(tmp_path / name)], [])


def test_only_new_and_edited_tests_are_taken(write, tmp_path):
    old = "def test_same():\n    pass\nclass TestGroup:\n    def test_edited(self):\n        assert 1\n"
    new = "# A comment.\n" + old.replace("assert 1", "assert 2") + "def test_new(): ...\ndef helper(): ...\n"
    for folder in ("e2e", "ut"):
        write(old, f"base/tests/{folder}/test_a.py")
        write(new, f"own/tests/{folder}/test_a.py")
    assert list(edited_tests(tmp_path / "own", tmp_path / "base")) == [
        "tests/e2e/test_a.py::TestGroup::test_edited",
        "tests/e2e/test_a.py::test_new",
    ]
