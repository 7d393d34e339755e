import pytest

from ascendsim.targets.cache import Cache
from ascendsim.targets.catalog import DEFAULT_TARGET

CACHE = Cache().root  # pytester moves HOME
TINY = "runner: light\nworkload: {requests: 1}\ninstances: {a: {args: {num-gpu-blocks-override: 99}}}\n"


def test_only_scenarios_are_collected_one_test_to_a_cell(pytester):
    pytester.makefile(
        ".yaml", one=TINY, two=TINY + "matrix: {seed: [1, 2]}", other="instances:\n  - host: x", ci="a: 1"
    )
    listed = pytester.runpytest("--collect-only", "-q").outlines
    assert listed[:4] == ["one.yaml::scenario", "two.yaml::seed=1", "two.yaml::seed=2", ""]


def test_a_broken_scenario_is_an_error_without_a_traceback(pytester):
    pytester.makefile(".scenario.yaml", broken="instance: {}")
    result = pytester.runpytest()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*broken.scenario.yaml:1: unknown key 'instance'"])
    result.stdout.no_fnmatch_line("*loading.py*")


@pytest.mark.target(DEFAULT_TARGET, group="cli")
def test_a_scenario_passes_if_it_does_what_it_expects(pytester, target, monkeypatch):
    monkeypatch.setenv("ASCENDSIM_CACHE", str(CACHE))
    refused = "instances: {a: {args: --no-such-flag}}\n"
    pytester.makefile(
        ".yaml",
        passes=TINY + "expect: {0.12.0rc1: [crash]}",
        known=refused + f"expect: {{{target}: [start], default: []}}",
        unknown=refused,
        mended=TINY + "expect: {default: [crash]}",
        lacking=TINY + "budget: {syncs: 99}\nmatrix: {runner: [real, light]}",
    )
    result = pytester.runpytest_subprocess("--ascendsim-target", target, "-rf")
    result.assert_outcomes(passed=3, failed=2, skipped=1)
    result.stdout.fnmatch_lines(["FAILED mended.yaml*", "FAILED unknown.yaml*"])
