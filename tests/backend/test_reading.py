"""What the real backends work out from their probes' events and their servers' answers."""

from dataclasses import replace

import pytest

from ascendsim import events, load
from ascendsim.checks.hang import RequestStuck
from ascendsim.findings import Finding
from ascendsim.interfaces import Leg
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import blank_report
from ascendsim.report.comparing.backends import compared
from ascendsim.report.report import SocketRow
from ascendsim_backend import reference
from ascendsim_backend.derived_events import EventDeriver
from ascendsim_backend.messages import BindRefused, EndpointClosed


def opened(number, mode, address):
    return events.EndpointOpened(0, number, f"i{number}", "worker", "REQ", mode, address, None)


def derived(*log):
    deriver = EventDeriver()
    return [type(each) for event in log for each in deriver.read(event) if each is not event]


def test_a_dial_is_linked_only_to_a_listener_on_its_port():
    dial = opened(1, "connect", "tcp://127.0.0.1:36000")
    assert derived(dial, opened(2, "bind", "tcp://0.0.0.0:36000")) == [events.EndpointLinked]
    assert derived(dial, opened(2, "bind", "tcp://0.0.0.0:36001")) == []


def test_a_second_owner_is_a_clash_unless_the_first_has_left():
    first, second = (opened(number, "bind", "ipc:///tmp/lookup") for number in (1, 2))
    assert derived(first, second) == [events.AddressClashed]
    assert derived(first, EndpointClosed(0, 1), second) == []
    assert derived(opened(1, "bind", "tcp://*:1"), BindRefused(0, "b", "w", "tcp://*:1", None)) == [
        events.AddressClashed
    ]


@pytest.mark.parametrize(("gap", "deviations"), [(0.01, [0, 0.01, 0]), (3, [0, 3])])
def test_after_a_near_tie_the_plain_instance_goes_on_from_our_tokens(gap, deviations):
    def generate(legs):
        if legs[0].generated:
            assert list(legs[0].generated) == [1, 2]
            return [([3], [{3: -1}])]
        return [([1, 9, 9], [{1: -1}, {9: -1, 2: -1 - gap}, {9: -1}])]

    case = reference.Case("a", Leg(0, [5], 3), [1, 2, 3], [{1: -1}, {2: -1}, {3: -1}])
    reference.compare([case], generate, 0.05)
    assert case.deviations == pytest.approx(deviations)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("instances.decode.host=node1", "several hosts"),
        ("faults=[{kind: native-error, call: get}]", "the fault native-error"),
        ("faults=[{kind: transfer-error}]", None),
        ("faults=[{kind: abort, request: 0}]", None),
    ],
)
def test_what_cannot_be_done_for_real_is_unsupported(setting, words):
    gaps = blank_report(load("pd-mooncake", overrides=[setting]), Options(backend="cpu")).unsupported
    assert [words in gap.what for gap in gaps] == ([True] if words else [])


def test_a_comparison_lists_what_differs_and_lets_addresses_be():
    def report(backend, host, messages=2, **changes):
        sockets = [SocketRow("p", "engine", "ROUTER", "bind", f"tcp://{host}:36000", messages)]
        return replace(blank_report(load("single"), Options()), backend=backend, sockets=sockets, **changes)

    sim = report("sim", "198.18.0.1")
    assert compared(report("cpu", "127.0.0.1", 9), sim).comparison.agrees
    other = report("cpu", "127.0.0.1", 0, verdict="fail", findings=[Finding.at(0, "p", RequestStuck(0, None))])
    assert {each.kind for each in compared(other, sim).comparison.differences} == {"verdict", "finding", "socket"}
