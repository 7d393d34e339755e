"""These tests give `compare` made-up runs of one cell, so they need no target."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascendsim.checks.crash import InstanceCrashed
from ascendsim.checks.leak import BlocksHeld
from ascendsim.checks.start import StartFailed, StartRefused
from ascendsim.findings import Finding, Gap, verdict_of
from ascendsim.gate.comparing import Compared, compare
from ascendsim.gate.outcomes import Outcome
from ascendsim.report.comparing.baseline import OldCell
from ascendsim.report.matrix import CellReport

LEAK = Finding.at(0, "server", BlocksHeld(blocks=3, seconds=600))
CRASH = Finding.at(0, "server", InstanceCrashed("KeyError: 7"), "worker.py:10")
MOVED_CRASH = Finding.at(5, "server", InstanceCrashed("KeyError: 8"), "worker.py:25")
FAILED_START = Finding.at(0, "server", StartFailed("ImportError: x"))
REFUSAL = Finding.at(0, "server", StartRefused("ValueError: no"), "config.py:3", refusal=True)
GAP = Gap("an op")


def run(*findings, gaps=(), **counts):
    """Return the report and the outcome of a run. `counts` are those of its steady decode step."""
    report = CellReport(
        name="usual",
        values={},
        verdict=verdict_of(list(findings), list(gaps)),
        findings=list(findings),
        unsupported=list(gaps),
        scenario="",
        target="",
        vllm=None,
        backend="sim",
        runner="real",
        seed=0,
        digest="",
    )
    cell = OldCell.model_validate(report.to_dict())
    waits = {"server": ["syncs runner.py:5", "syncs runner.py:5", "d2h_copies runner.py:7", "syncs sampler.py:9"]}
    steps = {} if FAILED_START in findings else {"server": counts}
    return report, Outcome(cell=cell, completed=3, counts=steps, waits=waits, packed={})


def compared(base, target, retimed=(), plainer=()):
    report, own = target
    runs = Compared(report, own, base and base[1], touched=1.0)
    pairs = ((before[1], now[1]) for before, now in plainer)
    return compare(runs, (outcome for _, outcome in retimed), pairs, changed_files=["config.py"])


def texts(regressions):
    return [each.what for each in regressions]


def test_a_new_finding_is_a_regression_with_its_line():
    first, second = compared(run(), run(CRASH)).worse
    assert (first.cell, first.what, first.where) == ("usual", "a new crash error: KeyError: 7", "worker.py:10")
    assert second.what == "it passed, and is now fail"


@pytest.mark.parametrize("findings", [(), (CRASH,), (MOVED_CRASH,)])
def test_a_finding_that_the_base_has_too_is_no_regression(findings):
    assert compared(run(CRASH), run(*findings)).worse == ()


def test_a_known_finding_does_not_hide_a_new_one():
    assert texts(compared(run(LEAK), run(LEAK, CRASH)).worse) == ["a new crash error: KeyError: 7"]


def completing(count, one):
    report, outcome = one
    return report, outcome.model_copy(update={"completed": count})


@pytest.mark.parametrize(("before", "now", "is_worse"), [(0, 3, False), (0, 0, False), (2, 2, False), (2, 1, True)])
def test_mending_a_crash_is_not_blamed_for_what_it_hid(before, now, is_worse):
    other = Finding.at(0, "server", InstanceCrashed("ValueError: 7"), "attention.py:10")
    result = compared(completing(before, run(CRASH)), completing(now, run(other)))
    assert (bool(result.worse), bool(result.uncovered)) == (is_worse, not is_worse)


@pytest.mark.parametrize(("syncs", "is_worse"), [(1, False), (3, True)])
def test_mending_a_crash_excuses_no_new_wait(syncs, is_worse):
    assert bool(compared(run(CRASH, syncs=1), run(syncs=syncs)).worse) == is_worse


def test_a_crash_that_both_sides_have_hides_no_new_error():
    assert compared(run(CRASH), run(LEAK, MOVED_CRASH)).worse


def test_a_failed_start_is_worse_than_a_crash_at_the_first_request():
    assert compared(completing(0, run(CRASH)), completing(0, run(FAILED_START))).worse


def test_a_cell_loses_its_verdict_only_if_the_base_had_one():
    lost = compared(run(), run(gaps=[GAP]))
    assert (lost.is_lost, lost.worse) == (True, ())
    assert not compared(run(gaps=[GAP]), run(gaps=[GAP])).is_lost
    assert not compared(run(), run()).is_lost


@pytest.mark.parametrize("base", [None, run(gaps=[GAP]), run(FAILED_START)], ids=["none", "gap", "failed-start"])
def test_nothing_is_worse_than_a_base_that_could_not_be_judged(base):
    assert compared(base, run(CRASH, syncs=1)).worse == ()


@pytest.mark.parametrize(
    ("base", "plainer", "is_worse"),
    [
        (run(REFUSAL), [], True),
        (run(REFUSAL), [(run(REFUSAL), run(CRASH))], True),
        (run(REFUSAL), [(run(replace(REFUSAL, where="other.py:3")), run())], True),
        (run(REFUSAL), [(run(REFUSAL), run(CRASH)), (run(REFUSAL), run())], False),
        (run(), [(run(), run())], True),
        (run(replace(REFUSAL, where="other.py:3")), [], False),
        (run(replace(REFUSAL, where=None)), [], True),
    ],
    ids=["plainest", "never-works", "other-refusal", "works", "not-refused", "unchanged-file", "no-line"],
)
def test_a_crash_that_replaces_a_refusal_is_a_regression_unless_what_it_allows_works(base, plainer, is_worse):
    result = compared(base, run(CRASH), plainer=plainer)
    assert (bool(result.worse), bool(result.uncovered)) == (is_worse, not is_worse)


def test_a_base_that_fails_alike_with_another_timing_was_only_lucky():
    assert compared(run(), run(CRASH), retimed=[run(), run(MOVED_CRASH)]).worse == ()


@pytest.mark.parametrize("retimed", [run(), run(LEAK), run(gaps=[GAP])], ids=["pass", "other-finding", "gap"])
def test_a_base_that_never_fails_alike_excuses_nothing(retimed):
    assert compared(run(), run(CRASH), retimed=[retimed]).worse


def test_the_base_runs_again_only_as_often_as_needed():
    retimed = iter([run(CRASH), run()])
    compared(run(), run(), retimed)
    compared(run(), run(CRASH), retimed)
    assert len(list(retimed)) == 1


def test_more_syncs_are_a_regression_with_their_lines_even_after_a_lucky_base():
    result = compared(run(syncs=1), run(CRASH, syncs=3), retimed=[run(CRASH)])
    assert texts(result.worse) == [
        "a steady decode step of server has 3 syncs instead of 1, at runner.py:5, sampler.py:9"
    ]


STALLS = {"syncs", "d2h_copies", "blocking_copies"}
OTHER_WORK = {"h2d_copies", "device_ops", "host_ops"}
COUNTS = st.dictionaries(st.sampled_from(sorted({*STALLS, *OTHER_WORK, "python_lines"})), st.integers(0, 3))


@settings(max_examples=50)
@given(before=COUNTS, after=COUNTS)
def test_more_stalls_fail_the_gate_and_more_other_work_is_only_reported(before, after):
    def kinds_in(regressions):
        return {kind for kind in after for text in texts(regressions) if f" {kind} " in text}

    grown = {kind for kind, count in after.items() if count > before.get(kind, 0)}
    result = compared(run(**before), run(**after))
    assert kinds_in(result.worse) == grown & STALLS
    assert kinds_in(result.costlier) == grown & OTHER_WORK
    assert len(result.worse + result.costlier) == len(grown - {"python_lines"})


@pytest.mark.parametrize(
    ("base", "target", "has_served", "is_judged"),
    [
        (run(FAILED_START), run(FAILED_START), False, False),
        (run(gaps=[GAP]), run(gaps=[GAP]), True, False),
        (run(FAILED_START), run(), True, True),
        (run(REFUSAL), run(REFUSAL), False, True),
    ],
)
def test_lines_count_as_reached_only_in_a_cell_that_could_have_shown_a_fault(base, target, has_served, is_judged):
    assert compared(base, completing(int(has_served), target)).is_judged == is_judged


@pytest.mark.parametrize(
    ("base", "settles"),
    [(run(syncs=1), True), (run(), False), (run(gaps=[GAP], syncs=1), False), (run(FAILED_START, syncs=1), False)],
    ids=["alike", "worse", "gap", "failed-start"],
)
def test_only_a_cell_that_was_compared_spares_other_cells_the_base(base, settles):
    report, own = run(syncs=1)
    assert bool(compare(Compared(report, own, base[1], touched=1.0), (), (), frozenset(["a wait"])).settled) == settles


def test_a_base_without_a_steady_step_settles_no_wait():
    report, own = run(syncs=1)
    base = own.model_copy(update={"counts": {}})
    assert not compare(Compared(report, own, base, touched=1.0), (), (), frozenset(["a wait"])).settled


def test_a_warning_that_the_base_has_too_is_settled():
    warning = replace(LEAK, severity="warning")
    assert compared(run(warning), run(warning)).settled == {warning.identity("file")}
    assert not compared(run(), run(warning)).settled
    assert not compared(run(CRASH), run(warning)).settled
