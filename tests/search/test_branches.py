from xml.etree.ElementTree import fromstring

import pytest
from toy_target import EAGER, FILE, TEXT, USUAL, reach, source_in

from ascendsim.search.branches import merged
from ascendsim.search.records import coverage_text


@pytest.fixture
def source(tmp_path):
    return source_in(tmp_path / "one")


def test_each_statement_is_in_one_branch_that_knows_its_guard(source):
    assert [(each.lines, each.why_not) for each in source.branches(FILE) if each.function == "step"] == [
        ([3, 4, 6], "nothing called step"),
        ([5], "`config.enforce_eager` was never true"),
        ([7], "`not size` was never true"),
        ([8, 10], "`not size` was never false"),
        ([9], "`wants_pipeline(config)` was never true"),
    ]


def test_a_key_outlasts_an_edit_elsewhere_but_not_one_of_its_guard(source, tmp_path):
    def keys(text):
        return {each.key for each in source_in(tmp_path / "other", text).branches(FILE)}

    assert keys("import os\n" + TEXT.replace("size += 1", "size += 2")) == keys(TEXT)
    assert len(keys(TEXT) - keys(TEXT.replace("config.enforce_eager", "config.other"))) == 1


def test_a_file_that_does_not_compile_has_no_branches(tmp_path):
    assert source_in(tmp_path, "def broken(").branches(FILE) == []


def test_merged_runs_reach_what_any_of_them_did(source):
    assert merged([reach(USUAL), reach([5])]) == reach(EAGER)
    assert len(source.keys_reached(reach(EAGER)) - source.keys_reached(reach(USUAL))) == 1


def test_both_formats_of_coverage_have_each_statement(source, tmp_path):
    expected = {line: int(line in USUAL) for line in (3, 4, 5, 6, 7, 8, 9, 10, 13, 16)}
    lcov = coverage_text(reach(USUAL), source, tmp_path / "lcov.info").splitlines()
    hits = [f"DA:{line},{count}" for line, count in expected.items()]
    assert lcov == ["TN:", f"SF:{FILE}", *hits, "LF:10", "LH:6", "end_of_record"]
    xml = fromstring(coverage_text(reach(USUAL), source, tmp_path / "coverage.xml"))
    assert {int(each.get("number")): int(each.get("hits")) for each in xml.iter("line")} == expected
    assert (xml.get("line-rate"), xml.find(".//class").get("filename")) == ("0.6000", FILE)


def test_a_function_for_another_version_says_so(tmp_path):
    text = "class A:\n    if is_new():\n        def f(): return 1\n    else:\n        def f(): return 2\n"
    assert [each.why_not for each in source_in(tmp_path, text).branches(FILE)] == [
        f"nothing called A.f, which is defined only if `is_new()` is {way}" for way in ("true", "false")
    ]
