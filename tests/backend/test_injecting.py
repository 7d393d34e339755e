"""Real servers take the faults and the budget that the simulator takes."""

import pytest
from outcomes import assert_passes, errors, finding

from ascendsim import AscendsimError, events

pytestmark = [pytest.mark.cpu, pytest.mark.target("0.26.0rc1", group="cpu-0.26.0rc1")]
FEW = "workload={requests: 2, input_tokens: 200, output_tokens: 8}"


def test_a_lost_connection_costs_what_it_costs_in_the_simulator(play):
    log, changes = [], ("pd-mooncake", FEW, "faults=[{kind: connection-reset}]")
    real, simulated = play(*changes, backend="cpu", observers=(log.append,)), play(*changes)
    assert [event.kind for event in log if isinstance(event, events.FaultInjected)] == ["connection-reset"]
    assert (errors(real), real.metrics["completed"]) == (errors(simulated), simulated.metrics["completed"])


def test_a_connectors_messages_pass_through_the_users_transport(play):
    with pytest.raises(AscendsimError, match="the transport mock failed"):
        play("pd-mooncake", FEW, "mocks.transport=own_mocks:BrokenWire", backend="cpu")


def test_a_budget_counts_the_syncs_that_the_simulator_counts(play):
    tight = "decode-bubble", "model=qwen3-tiny", "budget.syncs=0"
    real, simulated = play(*tight, backend="cpu"), play(*tight)
    assert (errors(real), finding(real, "budget").where) == (["budget"], finding(simulated, "budget").where)
    assert_passes(play(*tight, "budget.syncs=99", backend="cpu"))
