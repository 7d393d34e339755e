"""Which findings stand under which cause."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascendsim.checks.consequences import with_consequences
from ascendsim.checks.crash import InstanceCrashed
from ascendsim.checks.leak import BlocksHeld
from ascendsim.checks.race import Race
from ascendsim.checks.request_error import RequestFailed
from ascendsim.events import Touch
from ascendsim.findings import Finding, by_cause

LEAK = Finding.at(5, "prefill", BlocksHeld(blocks=3, seconds=600))
FAILED = Finding.at(5, "decode", RequestFailed(3, "engine", "it broke", None))
CRASH = Finding.at(3, "decode", InstanceCrashed("KeyError: 7"), "worker.py:10")
WRONG = replace(FAILED, check="wrong-kv", code="wrong-token")


def race(kind, first, second, instance="decode"):
    touches = Touch("a copy", True, first), Touch("a kernel", False, second)
    files = " and ".join(each.partition(":")[0] for each in (first, second))
    return Finding.at(1, instance, Race(kind, *touches, files, "memory", "a wait", "worker0"), second)


ON_KV = race("transfer", "pool.py:1", "attention.py:1")
ON_INPUTS = race("host-write", "runner.py:1", "runner.py:2")
FINDINGS = [LEAK, FAILED, CRASH, WRONG, ON_KV, ON_INPUTS]


def groups(*findings):
    return [[each.check for each in (cause, *effects)] for cause, effects in by_cause(with_consequences(findings))]


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        ((WRONG, ON_KV), [["race", "wrong-kv"]]),
        ((WRONG, ON_INPUTS), [["wrong-kv"], ["race"]]),
        ((FAILED, LEAK, CRASH), [["crash", "request-error", "leak"]]),
        ((replace(LEAK, time_s=0), CRASH), [["leak"], ["crash"]]),
        ((ON_KV, race("transfer", "pool.py:1", "graph.py:9", "prefill")), [["race", "race"]]),
        ((ON_KV, race("transfer", "offload.py:1", "graph.py:9")), [["race"], ["race"]]),
        ((ON_INPUTS, race("host-write", "table.py:1", "table.py:2")), [["race", "race"]]),
    ],
)
def test_an_effect_stands_under_its_cause_and_nothing_else_does(findings, expected):
    assert groups(*findings) == expected


@given(st.lists(st.sampled_from(FINDINGS), unique_by=id))
def test_no_finding_is_lost(findings):
    assert sorted(each.message for each in with_consequences(findings)) == sorted(each.message for each in findings)
