"""A run has the same digest on one core and on several."""

import pytest
from clusters import split

from ascendsim.targets.catalog import DEFAULT_TARGET

pytestmark = pytest.mark.target(DEFAULT_TARGET)
TP2 = {"tensor-parallel-size": 2, "enforce-eager": True}
LOAD = {"requests": 24, "input_tokens": [50, 900], "output_tokens": 12, "rate": 400}
FAULTS = [
    {"kind": "thread-switches"},
    {"kind": "transfer-error", "nth": 3},
    {"kind": "abort", "request": 1, "during": "kv-load"},
    {"kind": "kill", "instance": "prefill1", "at": 0.03},
]


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(split(TP2, TP2, copies=2, workload=LOAD, faults=FAULTS), id="faults under load"),
        pytest.param(split(TP2, TP2, runner="real", workload=LOAD), id="real runner", marks=pytest.mark.releases),
    ],
)
def test_the_number_of_jobs_changes_no_digest(run, scenario):
    alone, together = (run(scenario, jobs=jobs) for jobs in (1, 64))
    assert alone.metrics["completed"] > 10, (alone.findings, alone.unsupported)
    assert alone.digest == together.digest


def test_ranks_that_share_a_file_reach_it_in_the_order_of_their_turns(run):
    scenario = {"instances": {"one": {"args": TP2}}, "runner": "light", "workload": {"requests": 1, "output_tokens": 2}}
    said = []
    run(scenario, "mocks.wrapper=own_mocks:SharesAFile", jobs=64, log=said.append)
    assert [line.rpartition(" ")[2] for line in said if "FILE HAS" in line][:2] == ["0", "01"]
