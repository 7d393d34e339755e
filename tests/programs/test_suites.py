"""`ascendsim pytest` gives each test one outcome, and no pass that the test has not earned."""

from xml.etree import ElementTree

import pytest
from outcomes import edit, on
from plants import planted

from ascendsim.errors import AscendsimError
from ascendsim.targets.catalog import DEFAULT_TARGET

default = pytest.mark.target(DEFAULT_TARGET)


def outcomes(report):
    return {test.id.partition("::")[2]: test.outcome for test in report.tests}


@default
def test_each_hard_case_gets_the_outcome_in_its_name(suite, folder):
    report = suite("judging.py", "--junitxml=junit.xml")
    assert len(report.tests) > 30
    assert outcomes(report) == {name: name.split("_")[1] for name in outcomes(report)}
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    failed = {case.get("name") for case in cases if case.find("failure") is not None}
    assert failed == {name for name, outcome in outcomes(report).items() if outcome == "failed"}
    assert report.verdict == "fail"


@default
def test_pytest_selects_and_a_file_that_does_not_import_stops_no_other(suite, folder, capfd):
    (folder / "test_a.py").write_text("def test_one(): pass\ndef test_two(): assert False\n")
    (folder / "test_b.py").write_text("import no_such_package\n")
    report = suite("-k", "not two", jobs=2)
    assert {test.id: test.outcome for test in report.tests} == {
        "test_a.py::test_one": "passed",
        "test_b.py": "unsupported",
    }
    assert report.verdict == "unsupported"
    assert "1 deselected" in capfd.readouterr().out
    with pytest.raises(AscendsimError, match="no test"):
        suite("test_a.py", "-k", "three")


@default
@pytest.mark.releases
def test_a_test_that_never_ends_stops_no_other(suite, folder):
    (folder / "test_a.py").write_text("def test_endless():\n    while True: pass\ndef test_next(): pass\n")
    assert outcomes(suite(timeout_s=5)) == {"test_endless": "unsupported", "test_next": "passed"}


_COMPARED = """
from vllm import LLM, SamplingParams
from vllm_ascend import utils

def test_old_failure():
    assert False

def test_new_failure():
    assert not hasattr(utils, "EXTRA")

def test_undecided_that_now_fails_earlier():
    [output] = LLM("qwen3-tiny", enforce_eager=True, max_model_len=64).generate("Hi", SamplingParams(max_tokens=2))
    assert output.outputs[0].text and not hasattr(utils, "EXTRA")
    assert output.outputs[0].text == "Hello"
"""


@default
@pytest.mark.releases
def test_with_a_base_only_what_got_worse_counts(suite, folder, copy_of, target):
    (folder / "test_a.py").write_text(_COMPARED)
    assert suite(base=target).verdict == "pass"
    edit((checkout := copy_of(target)) / "vllm_ascend/utils.py", "\ndef ", "\nEXTRA = 1\ndef ")
    report = suite(on=checkout, base=target)
    assert [(test.outcome, test.counts) for test in report.tests] == [("failed", False), *[("failed", True)] * 2]
    assert report.verdict == "fail"


@pytest.mark.parametrize("_", [on(DEFAULT_TARGET), on("0.26.0rc1", slow=True)])
def test_grammars_scripts_adapters_and_penalties_give_what_a_real_model_would(suite, _):
    assert [test.reason.partition(",")[0] for test in suite("kinds.py").tests] == ["it passes"] * 4


@default
@pytest.mark.releases
def test_a_grammars_mask_on_another_request_is_a_finding(suite, copy_of, target, monkeypatch):
    monkeypatch.setenv("PLANT", "shifted mask")
    [test] = suite("kinds.py::test_grammars", on=planted(copy_of(target))).tests
    assert (test.outcome, test.reason[:8], "mask" in test.reason) == ("failed", "wrong-kv", True), test.reason
