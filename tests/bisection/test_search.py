from dataclasses import replace

import pytest
from hypothesis import given, strategies
from repositories import commit

from ascendsim import AscendsimError, Scenario
from ascendsim.bisection.history import Commits
from ascendsim.bisection.search import Search, narrow
from ascendsim.checks.start import StartFailed
from ascendsim.findings import Finding, Gap, verdict_of
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import blank_report

BLANK = blank_report(Scenario.model_validate({"instances": {"any": {}}}), Options())


@given(strategies.integers(1, 40), strategies.integers(1, 40), strategies.sets(strategies.integers(1, 80)))
def test_the_edge_is_between_two_judged_targets_with_only_skipped_ones_inside(good, bad, skipped):
    skipped -= {good + bad - 1}
    found = narrow(
        range(good + bad), "good", lambda each: "skipped" if each in skipped else "good" if each < good else "bad"
    )
    assert found[0] < good <= found[-1]
    assert {*found} - skipped == {found[0], found[-1]}


def follow(tmp_path, states, bad, goods):
    """Each letter is a commit: good, bad, another error, refused, unsupported, or only documentation."""
    names = [
        commit(tmp_path, f"{state}{index}", {"README.md" if state == "d" else "vllm_ascend/a.py": str(index)})
        for index, state in enumerate(states)
    ]
    ran = []

    def run(target):
        index = next(index for index, name in enumerate(names) if name.startswith(target.rpartition("@")[2]))
        ran.append(state := states[: index + 1].rstrip("d")[-1])
        text = {"b": f"KeyError: {index}", "e": "ImportError: other", "r": "ValueError: no"}.get(state)
        findings = [Finding.at(0, "any", StartFailed(text), f"moved{index}.py:1")] if text else []
        gaps = [Gap("an op")] if state == "u" else []
        verdict = "refused" if state == "r" else verdict_of(findings, gaps)
        return replace(BLANK, target=target, verdict=verdict, findings=findings, unsupported=gaps)

    history = Commits(tmp_path)
    if not goods:  # Then it has an oldest target, as the releases do.
        history.ends = lambda: (history.target(names[0]), history.target(names[-1]))
    report = Search(history, run, lambda text: None).follow(names[bad], [names[each] for each in goods], None)
    return [edge and [title.split()[1] for title in edge.titles] for edge in (report.came, report.went)]


@pytest.mark.parametrize(
    ("states", "bad", "goods", "edges"),
    [
        ("ggdgdbbbb", 8, [0], [["b5"], None]),
        ("gueggbbuebbggd", 6, [0], [["b5"], ["g11"]]),
        ("bbbgg", 0, [4], [None, ["g3"]]),
        ("guebb", 4, [0], [["u1", "e2", "b3"], None]),
        ("gbbe", 1, [0], [["b1"], None]),
        ("rrrbbgr", 4, [], [["b3"], ["g5"]]),
        ("rrubberr", 4, [], [["u2", "b3"], ["e5", "r6"]]),
        ("eubbue", 2, [], [None, None]),
    ],
)
def test_one_finding_is_followed_to_where_it_came_and_went(tmp_path, states, bad, goods, edges):
    assert follow(tmp_path, states, bad, goods) == edges


@pytest.mark.parametrize(
    ("states", "words"), [("gg", "no such finding"), ("bb", "has the finding too"), ("ub", "cannot be judged")]
)
def test_wrong_ends_are_bad_input(tmp_path, states, words):
    with pytest.raises(AscendsimError, match=words):
        follow(tmp_path, states, 1, [0])
