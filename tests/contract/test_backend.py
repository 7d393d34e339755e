"""What the driver may expect of any `Backend`. The tests share one instance, and leave it as they found it."""

import itertools

import pytest

from ascendsim import Scenario, events
from ascendsim.events import SECOND
from ascendsim.interfaces import Leg
from ascendsim.replay.options import with_options
from ascendsim.replay.preparing import find_inputs, prepare
from ascendsim.replay.running import open_backend
from ascendsim.scenario.cluster import plan_cluster

LIMIT = 1024
SCENARIO = Scenario.model_validate({"instances": {"one": {"args": {"max-model-len": LIMIT, "enforce-eager": True}}}})
numbers = itertools.count()


class Cluster:
    def __init__(self, options, servers):
        scenario = with_options(SCENARIO, options)
        self.setup = prepare(scenario, options, find_inputs(scenario, options))
        self.backend, self.log = open_backend(self.setup, servers), []

    def start(self):
        self.backend.start(plan_cluster(self.setup.scenario))
        self.until(lambda event: isinstance(event, events.InstanceReady))

    def until(self, wanted):
        deadline_ns = self.backend.now_ns + self.backend.start_patience_ns
        while event := self.backend.wait(deadline_ns):
            assert not isinstance(event, events.GapHit | events.Crashed), event
            self.log.append(event)
            if wanted(event):
                return event
        pytest.fail("the event never came")

    def pause(self, seconds):
        until_ns = self.backend.now_ns + seconds * SECOND
        return list(iter(lambda: self.backend.wait(until_ns), None))

    def send(self, length=200, max_tokens=8):
        self.backend.submit("one", leg := Leg(next(numbers), range(1, length + 1), max_tokens))
        return leg

    def answers(self, leg):
        def own(event):
            return isinstance(event, events.LegAnswered) and event.request == leg.request

        self.until(lambda event: own(event) and event.finish)
        return list(filter(own, self.log))


@pytest.fixture(scope="module")
def cluster(options, servers_for):
    cluster = Cluster(options, servers_for(options.target))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.backend.stop()


def test_a_ready_instance_tells_its_cache_and_has_bound_its_port(cluster):
    [ready] = [event for event in cluster.log if isinstance(event, events.InstanceReady)]
    assert ready.blocks * ready.block_size >= LIMIT
    assert [(e.type, e.mode) for e in cluster.log if isinstance(e, events.EndpointOpened)] == [("HTTP", "bind")]


def test_waiting_ends_at_its_deadline_and_no_sooner(cluster):
    before_ns = cluster.backend.now_ns
    cluster.pause(1)
    assert SECOND <= cluster.backend.now_ns - before_ns < 10 * SECOND


def test_a_leg_gets_its_tokens_and_one_finish(cluster):
    answers = cluster.answers(leg := cluster.send())
    assert sum(len(answer.tokens) for answer in answers) == leg.max_tokens
    assert [answer.finish for answer in answers if answer.finish] == ["length"]
    assert [e.instance for e in cluster.log if isinstance(e, events.LegScheduled) and e.request == leg.request] == [
        "one"
    ]


def test_a_leg_that_is_too_long_is_rejected_with_a_reason(cluster):
    [answer] = cluster.answers(cluster.send(LIMIT + 1))
    assert (answer.finish, answer.tokens, str(LIMIT) in answer.error) == ("rejected", (), True)


def test_an_abort_frees_the_blocks_that_the_leg_held(cluster):
    leg = cluster.send(300, 700)
    cluster.until(lambda event: isinstance(event, events.LegAnswered) and event.request == leg.request)
    assert cluster.backend.count_blocks("one") > 0
    cluster.backend.abort("one", leg.request)
    assert not [event for event in cluster.pause(5) if isinstance(event, events.LegAnswered) and event.finish]
    assert cluster.backend.count_blocks("one") == 0


def test_an_idle_instance_has_no_blocked_thread(cluster):
    cluster.pause(1)
    assert not cluster.backend.blocked_threads()


def test_right_and_wrong_tokens_are_told_apart_and_a_kill_is_reported(options, servers_for):
    cluster = Cluster(options, servers_for(options.target))  # these end it
    try:
        cluster.start()
        right, compared = cluster.send(), []
        tokens = [token for answer in cluster.answers(right) for token in answer.tokens]
        compared += cluster.backend.verify("one", right, tokens)
        wrong = cluster.send()
        tokens = [token for answer in cluster.answers(wrong) for token in answer.tokens]
        compared += cluster.backend.verify("one", Leg(wrong.request, range(500, 700), len(tokens)), tokens)
        cluster.backend.kill("one")
        assert cluster.until(lambda event: isinstance(event, events.InstanceDown)).instance == "one"
        compared += cluster.backend.finish()
    finally:
        cluster.backend.stop()
    agrees = {
        each.request: max(each.deviations) <= each.tolerance if each.deviations else each.tokens == each.expected
        for each in compared
        if isinstance(each, events.TokensCompared)
    }
    assert agrees == {right.request: True, wrong.request: False}
