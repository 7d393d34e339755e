from dataclasses import replace

import pytest

from ascendsim import load
from ascendsim.checks.crash import InstanceCrashed
from ascendsim.findings import Finding
from ascendsim.replay import shrinking
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import blank_report
from ascendsim.scenario.saving import scenario_text

BLANK = blank_report(load("single"), Options())
LARGE = """
instances:
  server:
    env: {NEEDED: "1", OTHER: "1"}
    args: {max-num-seqs: 4, block-size: 128, enforce-eager: true, tensor-parallel-size: 2}
workload:
  turns: 2
  fill_cache: true
  arrivals:
    - {input_tokens: 10, output_tokens: 2}
    - {input_tokens: 900, output_tokens: 2}
    - {input_tokens: 30, output_tokens: 2}
faults: [{kind: preempt, at: 1, instance: server}, {kind: abort, request: 2}]
"""


def crashed(error):
    return replace(BLANK, verdict="fail", findings=[Finding.at(0, "server", InstanceCrashed(error), "worker.py:1")])


def run(scenario):
    server, workload = scenario.instances["server"], scenario.workload
    if "enforce-eager" not in server.args:
        return crashed("ValueError: another fault")
    is_long = any(each.input_tokens == 900 for each in workload.arrivals)
    is_preempted = any(each.kind == "preempt" for each in scenario.faults)
    return crashed(f"KeyError: {workload.count}") if is_long and is_preempted and "NEEDED" in server.env else BLANK


def test_it_keeps_only_what_the_error_needs_and_tells_of_that_scenario(write):
    large = load(write(LARGE))
    small, report = shrinking.smallest(large, run(large), run)
    saved = load(write(scenario_text(small)))
    server = saved.instances["server"]
    assert (set(server.args), set(server.env)) == ({"enforce-eager", "tensor-parallel-size"}, {"NEEDED"})
    assert [each.input_tokens for each in saved.workload.arrivals] == [900]
    assert [each.kind for each in saved.faults] == ["preempt"]
    assert (saved.workload.turns, saved.workload.fill_cache) == (1, False)
    assert "KeyError: 1" in report.findings[0].message


@pytest.mark.parametrize(("report", "budget_s"), [(BLANK, 60), (crashed("KeyError: 3"), -1)])
def test_nothing_runs_after_a_pass_or_once_the_time_is_up(write, monkeypatch, report, budget_s):
    monkeypatch.setattr(shrinking, "BUDGET_S", budget_s)
    large = load(write(LARGE))
    assert shrinking.smallest(large, report, pytest.fail) == (large, report)
