"""These tests shrink cases against a fake run, which fails if a case has some planted requests and faults."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascendsim.checks.leak import BlocksHeld
from ascendsim.checks.start import NeverReady
from ascendsim.findings import Finding, Gap, verdict_of
from ascendsim.fuzz.cases import Case
from ascendsim.fuzz.execute import Outcome, Seen
from ascendsim.fuzz.shrinking import confirm, shrink
from ascendsim.report.report import Report
from ascendsim.scenario.faults import Abort, Failure, Kill, ThreadSwitches
from ascendsim.scenario.schema import Arrival

LEAK = Finding.at(0, "one", BlocksHeld(blocks=1, seconds=600))
OTHER_ERROR = Finding.at(0, "one", NeverReady())
FAULTS = (
    Failure(kind="store-error"),
    Failure(kind="transfer-error"),
    Kill(kind="kill", instance="one", at=1),
    ThreadSwitches(kind="thread-switches"),
)


def case_of(requests, faults=()):
    """Return a case in which the length of each prompt is the request's first number, plus 100."""
    arrivals = tuple(Arrival(at=1 + number, input_tokens=100 + number, output_tokens=1) for number in range(requests))
    return Case(seed=0, runner="light", size="few-blocks", arrivals=arrivals, faults=tuple(faults))


def requests_in(case):
    return [arrival.input_tokens - 100 for arrival in case.arrivals]


def aborted_in(case):
    return [requests_in(case)[fault.request] for fault in case.faults if isinstance(fault, Abort)]


def outcome_of(case, findings=(), gaps=()):
    findings, gaps = list(findings), list(gaps)
    run = {"scenario": "", "target": "", "vllm": None, "backend": "sim", "runner": case.runner, "seed": 0, "digest": ""}
    return Outcome(case, Report(verdict=verdict_of(findings, gaps), findings=findings, unsupported=gaps, **run), Seen())


class FakeRun:
    """This leaks in the cases that `leaks` accepts. After `runs` runs, the time is up."""

    def __init__(self, leaks, otherwise=(), gaps=(), runs=1000):
        self.leaks, self.otherwise, self.gaps, self.runs = leaks, otherwise, gaps, runs
        self.cases = []

    def __call__(self, case):
        self.cases.append(case)
        if len(self.cases) > self.runs:
            return None
        return outcome_of(case, [LEAK] if self.leaks(case) else self.otherwise, self.gaps)


def leaking(case):
    return outcome_of(case, [LEAK])


@settings(max_examples=40)
@given(
    requests=st.sets(st.integers(0, 9), min_size=1, max_size=2),
    kinds=st.sets(st.sampled_from([fault.kind for fault in FAULTS]), max_size=2),
)
def test_only_the_planted_requests_and_faults_stay(requests, kinds):
    run = FakeRun(lambda case: requests <= set(requests_in(case)) and kinds <= {each.kind for each in case.faults})
    failed = leaking(case_of(10, FAULTS))
    small = shrink(failed, run)
    assert small.symptom == failed.symptom
    assert requests_in(small.case) == sorted(requests)
    assert {fault.kind for fault in small.case.faults} == kinds
    assert len(set(run.cases)) == len(run.cases)


@settings(max_examples=30)
@given(planted=st.integers(0, 9), others=st.sets(st.integers(0, 9), max_size=3))
def test_an_abort_stays_with_its_request_when_others_go(planted, others):
    aborts = [Abort(kind="abort", request=number, after=0.5) for number in sorted({planted, *others})]
    run = FakeRun(lambda case: planted in aborted_in(case))
    small = shrink(leaking(case_of(10, aborts)), run).case
    assert (requests_in(small), small.faults) == ([planted], (Abort(kind="abort", request=0),))
    assert all(set(aborted_in(case)) <= {planted, *others} for case in run.cases)


def test_a_counted_fault_follows_the_request_that_it_hits():
    def hits_request_6(case):
        return any(requests_in(case)[fault.nth - 1 : fault.nth] == [6] for fault in case.faults)

    small = shrink(leaking(case_of(10, [Failure(kind="transfer-error", nth=7)])), FakeRun(hits_request_6)).case
    assert (requests_in(small), small.faults[0].nth) == ([6], 1)


@pytest.mark.parametrize(("field", "special", "plain"), [("size", "few-blocks", "as-given"), ("turns", 2, 1)])
def test_a_special_setting_stays_only_if_the_symptom_needs_it(field, special, plain):
    failed = leaking(replace(case_of(2), **{field: special}))
    assert getattr(shrink(failed, FakeRun(lambda case: True)).case, field) == plain
    assert getattr(shrink(failed, FakeRun(lambda case: getattr(case, field) == special)).case, field) == special


def test_a_smaller_case_with_another_symptom_is_not_taken():
    failed = leaking(case_of(4, FAULTS))
    assert shrink(failed, FakeRun(lambda case: False, otherwise=[OTHER_ERROR])) is failed


@pytest.mark.parametrize(("runs", "left"), [(0, 8), (1, 4), (2, 2)])
def test_shrinking_returns_its_best_case_when_the_time_is_up(runs, left):
    run = FakeRun(lambda case: True, runs=runs)
    assert len(shrink(leaking(case_of(8)), run).case.arrivals) == left
    assert len(run.cases) == runs + 1


def test_a_case_that_cannot_shrink_costs_a_limited_number_of_runs():
    run = FakeRun(lambda case: False)
    shrink(leaking(case_of(10)), run)
    assert 0 < len(run.cases) <= 80


def test_the_real_runner_confirms_a_failure_with_the_same_case():
    run = FakeRun(lambda case: True)
    assert confirm(leaking(case_of(2)), run).finding == LEAK
    assert run.cases == [replace(case_of(2), runner="real")]


def test_the_real_runner_tries_other_timings_until_the_symptom_shows():
    run = FakeRun(lambda case: case.arrivals[0].at > 1)
    real = confirm(leaking(case_of(2)), run)
    assert (real.finding, real.case, requests_in(real.case)) == (LEAK, run.cases[-1], [0, 1])
    assert len(run.cases) > 1


def test_confirming_gives_up_if_the_symptom_never_shows():
    run = FakeRun(lambda case: False)
    assert confirm(leaking(case_of(2)), run).symptom is None
    assert len(run.cases) == 12


def test_confirming_stops_at_a_gap_or_when_the_time_is_up():
    with_gap = FakeRun(lambda case: False, gaps=[Gap("an op")])
    assert confirm(leaking(case_of(2)), with_gap).report.verdict == "unsupported"
    assert len(with_gap.cases) == 1
    assert confirm(leaking(case_of(2)), FakeRun(lambda case: True, runs=0)) is None
