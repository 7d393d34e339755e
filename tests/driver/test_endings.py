"""The stand-in proxy and the client of a real frontend must end a request in the same way."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascendsim import events
from ascendsim.checks.request_error import RequestErrorCheck
from ascendsim.checks.response import ResponseCheck
from ascendsim.driver.client import Client
from ascendsim.driver.fault_impact import FaultImpact
from ascendsim.driver.proxy import Proxy
from ascendsim.protocol.oracle import Sample
from ascendsim.scenario.workload import Request

STOP_TOKEN = 9


class FakeBackend:
    now_ns = 1

    def submit(self, instance, leg):
        pass

    def verify(self, instance, leg, tokens):
        return ()


def events_of(kind, tokens, max_tokens, *, finish="length", after_fault=False):
    """Return the events of one request that gets these tokens from its server."""
    log = []
    proxy = kind(FakeBackend(), {"server": "all"}, (), Sample(), log.append)
    proxy.admit(Request(0, 0, [1, 2, 3], max_tokens, "", 0, sampling={"stop_token_ids": (STOP_TOKEN,)}))
    if after_fault:
        FaultImpact(["server"], proxy, log.append).on(events.FaultInjected(1, "transfer-error", "server"))
        assert events.RequestTouched(1, request=0) in log
    if kind is Client:
        proxy.on_part(events.ClientAnswered(2, 0, "server", tuple(tokens), finish, status=200))
    else:
        proxy.on_answer(events.LegAnswered(2, 0, "server", tuple(tokens), finish))
    return log


def ending_of(log):
    [ended] = [event for event in log if isinstance(event, events.RequestEnded)]
    return ended


def codes_of(log):
    checks = ResponseCheck(), RequestErrorCheck()
    for event in log:
        for check in checks:
            check.on(event)
    return [finding.code for check in checks for finding in check.findings()]


@settings(max_examples=60)
@given(count=st.integers(0, 4), max_tokens=st.integers(1, 3), after_fault=st.booleans())
def test_a_wrong_token_count_ends_alike_and_no_fault_excuses_it(count, max_tokens, after_fault):
    of_proxy = events_of(Proxy, [5] * count, max_tokens, after_fault=after_fault)
    of_client = events_of(Client, [5] * count, max_tokens, after_fault=after_fault)
    ended = ending_of(of_proxy)
    assert ending_of(of_client) == ended
    if count == max_tokens:
        assert ended.outcome == "completed"
        assert codes_of(of_proxy) == codes_of(of_client) == []
    else:
        assert (ended.outcome, ended.reason) == ("error", "wrong-count")
        assert ended.error == f"{count} tokens instead of {max_tokens}"
        assert codes_of(of_proxy) == codes_of(of_client) == ["wrong-token-count"]


@pytest.mark.parametrize("kind", [Proxy, Client])
def test_an_answer_must_end_at_its_first_stop_token(kind):
    assert ending_of(events_of(kind, [5, STOP_TOKEN], 3, finish="stop")).outcome == "completed"
    assert ending_of(events_of(kind, [5, STOP_TOKEN, 5], 3, finish="stop")).error == "3 tokens instead of 2"


@pytest.mark.parametrize("kind", [Proxy, Client])
def test_a_fault_excuses_a_short_answer_that_admits_its_error(kind):
    assert codes_of(events_of(kind, [5], 3, finish="error")) == ["request-failed"]
    assert codes_of(events_of(kind, [5], 3, finish="error", after_fault=True)) == []
