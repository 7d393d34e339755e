"""Replicas, the check `slo`, and the ranking of a matrix."""

from dataclasses import replace

import pytest

from ascendsim import AscendsimError, events, load
from ascendsim.checks.slo import SLOCheck, SLOMissed
from ascendsim.findings import Finding
from ascendsim.matrix.cells import own_cells
from ascendsim.matrix.running import run_cells
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import blank_report
from ascendsim.report.matrix import CellReport, combine
from ascendsim.scenario.saving import scenario_text

MS = 10**6


def test_each_further_replica_has_a_name_and_a_host_of_its_own(write):
    scenario = load("pd-mooncake", overrides=["instances.prefill.replicas=3"])
    assert list(scenario.instances) == ["prefill1", "prefill2", "prefill3", "decode"]
    assert len({each.host for each in scenario.instances.values()}) == 3
    assert load(write(scenario_text(scenario))).model_dump() == scenario.model_dump()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("instances: {a: {replicas: 2}, a1: {}}", "name of another instance"),
        ("instances: {a: {replicas: 2, env: {VLLM_HOST_IP: 192.0.2.1}}}", "cannot share"),
        ("instances: {a: {}}\nslo: {percentile: 99}", ":2: it sets no limit"),
    ],
)
def test_what_cannot_be_sized_is_refused(write, text, problem):
    with pytest.raises(AscendsimError, match=problem):
        load(write(text))


@pytest.mark.parametrize(
    ("slow", "outcome", "missed", "good"),
    [(1, "completed", [], 9), (2, "completed", [500], 8), (2, "error", [None, None], 8), (2, "aborted", [], 8)],
)
def test_nine_of_ten_requests_must_be_fast_enough(slow, outcome, missed, good):
    check = SLOCheck({"ttft": 100, "tpot": 20}, 90, "estimated")
    for number in range(10):
        first_ns, ending = (500 * MS, outcome) if number < slow else (100 * MS, "completed")
        check.on(events.RequestArrived(0, number, 8, "", 0))
        check.on(events.RequestEnded(first_ns + 40 * MS, number, "a", ending, (1, 2, 3), first_ns))
    assert ([each.details.found_ms for each in check.findings()], check.good_requests) == (missed, good)


def test_a_matrix_passes_if_one_size_meets_the_slo():
    blank = CellReport(**vars(blank_report(load("single"), Options())), name="", values={})
    missed = Finding.at(0, None, SLOMissed("ttft", 90, 1, 2, "estimated"))
    small = replace(blank, name="small", devices=1, verdict="fail", findings=[missed], metrics={"request_goodput": 2})
    large, right = (replace(small, name=str(count), devices=count, verdict="pass", findings=[]) for count in (4, 2))
    found = [combine("", cells, None, strict=False) for cells in ([small, large, right], [small])]
    assert [(each.verdict, each.ranking) for each in found] == [("pass", ["2", "4"]), ("fail", [])]


@pytest.mark.releases
@pytest.mark.target("0.35.0rc1")
def test_the_bundled_scenario_finds_a_ratio(target, servers_for):
    cells = run_cells(own_cells(load("pd-ratio")), Options(target), servers_for(target), 1)
    report = combine("", cells, None, strict=False)
    assert (report.verdict, cells[0].verdict, len(report.ranking) > 1) == ("pass", "fail", True)
