import io
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from rich.console import Console

from ascendsim import AscendsimError
from ascendsim.checks.crash import InstanceCrashed
from ascendsim.checks.hang import RequestStuck
from ascendsim.checks.start import StartRefused
from ascendsim.checks.unused_socket import UnusedSocket
from ascendsim.files.saving import write_json
from ascendsim.findings import Finding, Gap, verdict_of
from ascendsim.report.comparing.baseline import read_baseline
from ascendsim.report.matrix import CellReport, combine
from ascendsim.report.output.grid import print_matrix
from ascendsim.report.output.junit import junit_xml

CRASH = Finding.at(0, "a", InstanceCrashed("KeyError: 12"), "f.py:10")
MOVED = replace(Finding.at(1, "a", InstanceCrashed("KeyError: 345"), "f.py:99"), message="Other words (2 more like it)")
OTHER_CRASH = replace(Finding.at(0, "a", InstanceCrashed("TypeError"), "f.py:10"), message=CRASH.message)
HANG = Finding.at(0, "a", RequestStuck(0, None))
REFUSAL = Finding.at(0, "a", StartRefused("no"), refusal=True)
WARNING = Finding.at(0, "a", UnusedSocket("engine", "REQ", "bind", "ipc://a"), severity="warning")
GAP = Gap("an op")


def cell(*found, role="kv_both"):
    findings, gaps = ([each for each in found if isinstance(each, kind)] for kind in (Finding, Gap))
    what = dict.fromkeys(("scenario", "target", "vllm", "backend", "runner", "digest"), "x")
    place = {"name": f"C/{role}", "values": {"connector": "C", "role": role}}
    return CellReport(verdict=verdict_of(findings, gaps), seed=0, findings=findings, unsupported=gaps, **what, **place)


def matrix(*cells, regressions=None, strict=False):
    return combine("m", list(cells), regressions, strict=strict)


@pytest.mark.parametrize(
    ("found", "strict", "verdict", "tag"),
    [
        (CRASH, False, "fail", "failure"),
        (REFUSAL, True, "pass", "skipped"),
        (GAP, False, "pass", "skipped"),
        (GAP, True, "unsupported", "error"),
        (WARNING, True, "pass", "system-out"),
    ],
)
def test_what_fails_a_matrix_fails_its_junit_case(found, strict, verdict, tag):
    report = matrix(cell(found), cell(role="kv_producer"), strict=strict)
    assert report.verdict == verdict
    assert [child.tag for child in ElementTree.fromstring(junit_xml(report, strict=strict)).find("*/testcase")] == [tag]


def test_a_matrix_in_which_nothing_was_judged_or_we_crashed_is_no_pass():
    assert matrix(cell(GAP), cell(GAP, role="kv_producer")).verdict == "unsupported"
    assert matrix(cell(Gap.of_crash(KeyError())), cell(role="kv_producer")).verdict == "unsupported"


def test_one_cause_is_shown_once():
    report = matrix(cell(CRASH), cell(CRASH, HANG, role="kv_consumer"))
    assert [each.cells for each in report.findings] == [("C/kv_both", "C/kv_consumer"), ("C/kv_consumer",)]
    print_matrix(report, Console(file=(stream := io.StringIO())), {})
    assert stream.getvalue().count("KeyError") == 1
    assert "C  fail: crash  fail: crash, hang" in stream.getvalue()


def test_markup_and_control_characters_stay_text_in_junit():
    nasty = Finding.at(0, "a", InstanceCrashed("</failure><b>\x1b[2J\0\uffff"))
    failure = ElementTree.fromstring(junit_xml(matrix(cell(nasty)))).find("*/*/failure")
    assert "</failure><b>\\x1b[2J" in failure.text


@pytest.mark.parametrize(
    ("old", "new", "worse"),
    [
        ([CRASH], [MOVED], False),
        ([CRASH], [OTHER_CRASH], True),
        ([CRASH], [], False),
        ([CRASH], [REFUSAL], False),
        ([CRASH], [WARNING], False),
        ([CRASH], [CRASH, HANG], True),
        ([], [REFUSAL], True),
        ([], [GAP], True),
        ([], [WARNING], True),
        ([GAP], [CRASH], True),
    ],
)
def test_a_baseline_fails_only_what_got_worse(tmp_path, old, new, worse):
    write_json(matrix(cell(*old)).to_dict(), tmp_path / "old.json")
    regressions = read_baseline(tmp_path / "old.json").regressions([cell(*new)], lambda name: True)
    assert matrix(cell(*new), regressions=regressions).verdict == ("fail" if worse else "pass")


@pytest.mark.parametrize("wanted", [True, False])
def test_a_cell_has_vanished_unless_it_was_left_out(tmp_path, wanted):
    write_json(matrix(cell(), cell(role="kv_producer")).to_dict(), tmp_path / "old.json")
    regressions = read_baseline(tmp_path / "old.json").regressions([cell()], lambda name: wanted or "both" in name)
    assert [each.cell for each in regressions] == (["C/kv_producer"] if wanted else [])


@pytest.mark.parametrize("content", ["", "{", "[]", '{"version": 1}', '{"version": 2, "cells": []}', b"\xff\xfe\0"])
def test_what_is_no_report_of_a_matrix_is_refused(write, content):
    with pytest.raises(AscendsimError, match=r"old\.json"):
        read_baseline(write(content, "old.json"))
