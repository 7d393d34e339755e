"""The race detector agrees with a plain graph of what happens before what. It needs neither torch nor a target."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascendsim.events import RaceFound
from ascendsim.guest.instrument import process_context
from ascendsim.guest.npu.races import regions
from ascendsim.guest.npu.races.detector import Access, Races, Shadow
from ascendsim.guest.npu.stream_state import StreamState
from ascendsim.protocol.messages import Watch

STREAMS = st.integers(0, 2)
SPANS = st.tuples(st.integers(0, 12), st.integers(1, 6))
STEPS = st.one_of(
    st.tuples(st.sampled_from(["read", "write"]), STREAMS, SPANS),
    st.tuples(st.just("wait"), STREAMS, STREAMS),
    st.tuples(st.just("sync"), STREAMS, st.none()),
)


class Process(process_context.PlainProcess):
    def __init__(self):
        self.spec = SimpleNamespace(number=1, instance="one", name="worker", run=SimpleNamespace(watch=Watch()))
        self.state, self.events = process_context.ThreadState(), []

    def thread_state(self):
        return self.state

    def record(self, event):
        self.events.append(event)


@pytest.fixture(scope="module", autouse=True)
def _restore_the_context():
    before = process_context.this_process()
    yield
    process_context.install(before)


def detected(program, kinds=("kernel",) * 3):
    """Returns the kind of each race, by the numbers of its two steps."""
    process_context.install(process := Process())
    races, shadow, streams = Races(), Shadow(), [StreamState(number) for number in range(3)]
    for line, (what, stream, argument) in enumerate(program):
        if what == "wait":
            streams[stream].wait_for(streams[argument].mark(0))
        elif what == "sync":
            races.host_has_waited(streams[stream].mark(0).clock)
        else:
            launch = streams[stream].launch(kinds[stream], what, str(line), False)
            races.touch(shadow, Access(launch, regions.of_ranges([argument[0]], argument[1]), what))
    found = [event for event in process.events if isinstance(event, RaceFound)]
    return {(int(each.first.where), int(each.second.where)): each.kind for each in found}


def modelled(program):
    """Keeps, for the host and for each stream, the set of steps that are finished before its next one."""
    host, finished, touches, races = set(), [set(), set(), set()], {}, set()
    for line, (what, stream, argument) in enumerate(program):
        if what == "wait":
            finished[stream] |= finished[argument]
        elif what == "sync":
            host |= finished[stream]
        else:
            own = set(range(argument[0], sum(argument)))
            for other, (mode, addresses) in touches.items():
                if "write" in (mode, what) and own & addresses and other not in finished[stream] | host:
                    races.add((other, line))
            touches[line] = what, own
            finished[stream].add(line)
    return races


@settings(max_examples=300)
@given(st.lists(STEPS, max_size=14))
def test_exactly_the_unordered_conflicts_are_races(program):
    assert set(detected(program)) == modelled(program)


def test_a_wait_orders_only_what_was_launched_before_it():
    write, read, wait = ("write", 0, (0, 4)), ("read", 1, (2, 4)), ("wait", 1, 0)
    assert detected([write, wait, read]) == {}
    assert detected([wait, write, read]) == {(1, 2): "streams"}


@pytest.mark.parametrize(
    ("kind", "mode", "expected"),
    [("transfer", "write", ["transfer"]), ("transfer", "append", []), ("pool", "append", ["transfer"])],
)
def test_only_a_hand_off_may_read_a_block_that_is_being_appended_to(kind, mode, expected):
    program = [("read", 0, (0, 8)), (mode, 1, (4, 2))]
    assert list(detected(program, (kind, "kernel", "kernel")).values()) == expected
