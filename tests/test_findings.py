"""These tests say when two findings count as the same one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascendsim.checks.crash import InstanceCrashed
from ascendsim.checks.leak import BlocksHeld, BlocksTimedOut
from ascendsim.checks.request_error import RequestFailed
from ascendsim.checks.response import WrongCount
from ascendsim.checks.start import StartFailed, StartRefused
from ascendsim.findings import Finding
from ascendsim.report.comparing.baseline import OldCell

LEVELS = ("check", "cause", "file", "line")


def crash(error="KeyError: 7", instance="decode", file="worker.py", line=10, time_ns=0, kind=InstanceCrashed):
    return Finding.at(time_ns, instance, kind(error), f"{file}:{line}")


def shared_levels(one, other):
    return {level for level in LEVELS if one.identity(level) == other.identity(level)}


CRASHES = st.fixed_dictionaries(
    {
        "error": st.sampled_from(["KeyError: x", "ValueError: x"]),
        "instance": st.sampled_from(["prefill", "decode"]),
        "file": st.sampled_from(["worker.py", "scheduler.py"]),
        "line": st.integers(1, 2),
        "time_ns": st.integers(0, 9),
    }
)


@given(CRASHES, CRASHES)
def test_each_level_compares_exactly_its_own_facts(one, other):
    facts = {"check": [], "cause": ["error"], "file": ["error", "instance", "file"], "line": ["error", "file", "line"]}
    expected = {level for level in LEVELS if all(one[name] == other[name] for name in facts[level])}
    assert shared_levels(crash(**one), crash(**other)) == expected


ADDRESSES = st.integers(0x7F0000000000, 0x7FFFFFFFFFFF)


@given(ADDRESSES, ADDRESSES)
def test_numbers_addresses_and_later_lines_make_no_new_cause(one, other):
    first = crash(f"KeyError: block {one} at {one:#x}\nfirst")
    assert shared_levels(first, crash(f"KeyError: block {other} at {other:#x}\nsecond")) == set(LEVELS)
    assert shared_levels(first, crash(f"KeyError: slot {one} at {one:#x}\nfirst")) == {"check"}


def test_the_code_is_a_part_of_the_cause_and_the_amounts_are_not():
    held = Finding.at(0, "decode", BlocksHeld(blocks=1, seconds=10))
    assert shared_levels(held, Finding.at(0, "decode", BlocksHeld(blocks=9, seconds=600))) == set(LEVELS)
    assert shared_levels(held, Finding.at(0, "decode", BlocksTimedOut(blocks=1, seconds=10))) == {"check"}


def test_an_exception_has_one_cause_before_and_after_the_start_unless_it_is_a_refusal():
    assert shared_levels(crash(), crash(kind=StartFailed)) == {"cause", "line"}  # To a baseline, it is worse.
    assert shared_levels(crash(kind=StartFailed), crash(kind=StartRefused)) == {"check"}


def stored(**fields):
    finding = {"check": "request-error", "instance": "decode", "message": ""} | fields
    return OldCell.model_validate({"name": "cell", "verdict": "fail", "findings": [finding]}).findings[0]


WRONG_COUNT = Finding.at(0, "decode", WrongCount(3, "7 tokens instead of 8"))
ENGINE_ERROR = Finding.at(0, "decode", RequestFailed(3, "engine", "it broke", None))


@pytest.mark.parametrize(
    "fields",
    [
        {"code": "request-failed", "details": {"reason": "token-count"}},
        {"message": "request 1 ended with an error: 2 tokens instead of 4"},
    ],
    ids=["with-a-code", "with-only-a-message"],
)
def test_a_stored_token_count_error_is_todays_wrong_token_count(fields):
    assert stored(**fields).is_same(WRONG_COUNT)
    assert not stored(**fields).is_same(ENGINE_ERROR)
    assert not stored(**fields, instance="prefill").is_same(WRONG_COUNT)


def test_a_stored_request_error_with_another_reason_stays_a_request_error():
    old = stored(code="request-failed", details={"reason": "engine"})
    assert old.is_same(ENGINE_ERROR)
    assert not old.is_same(WRONG_COUNT)
