"""The table of fault kinds must agree with the faults that a scenario can have."""

from typing import get_args

import pytest

from ascendsim.protocol.fault_kinds import KINDS
from ascendsim.scenario.faults import AnyFault

FIELDS = {
    kind: fault.model_fields for fault in get_args(AnyFault) for kind in get_args(fault.model_fields["kind"].annotation)
}


def test_the_table_has_exactly_the_kinds_of_the_scenario_format():
    assert KINDS.keys() == FIELDS.keys()


@pytest.mark.parametrize("kind", FIELDS)
def test_a_kind_counts_an_operation_exactly_if_it_has_an_nth_and_names_no_call(kind):
    assert (KINDS[kind].counts is not None) == ("nth" in FIELDS[kind] and "call" not in FIELDS[kind])


def test_a_kind_looks_only_like_a_kind_that_stands_for_itself():
    """The fuzzer follows `looks_like` only once."""
    originals = {name for name, kind in KINDS.items() if kind.looks_like is None}
    assert {kind.looks_like for kind in KINDS.values() if kind.looks_like} <= originals
