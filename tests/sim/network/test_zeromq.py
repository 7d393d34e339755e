"""Drives the virtual ZeroMQ and real pyzmq with the same calls, and compares every answer."""

import errno
import itertools
import shutil
import socket
import tempfile
import time

import pytest
import zmq
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from in_process import Simulation
from zmq.utils.monitor import recv_monitor_message

from ascendsim.guest.shims import pyzmq
from ascendsim.sim.network import zmq_patterns

PATTERNS = [("REP", "REQ"), ("ROUTER", "REQ"), ("ROUTER", "DEALER"), ("REP", "DEALER"), ("PULL", "PUSH"),
            ("PUSH", "PULL"), ("PUB", "SUB"), ("SUB", "PUB"), ("DEALER", "DEALER"), ("XPUB", "SUB")]  # fmt: skip
SETTLE_S = 0.012
PATIENCE_S = 3.0


def outcome(call):
    try:
        return call()
    except zmq.ZMQError as error:
        return type(error).__name__, error.errno


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class SideBySide(RuleBasedStateMachine):
    """Two sockets that may bind one address, and two that may dial it.

    Which of several ready peers ZeroMQ serves first depends on its threads' timing, so a call is left out while
    there is such a choice.
    """

    def __init__(self):
        super().__init__()
        self.simulation, self.folder = Simulation(), tempfile.mkdtemp()
        self.contexts = zmq.Context(), pyzmq.Context()
        self.sockets, self.attached, self.numbers = [], set(), itertools.count()

    @initialize(pattern=st.sampled_from(PATTERNS), scheme=st.sampled_from(["tcp", "ipc", "inproc"]))
    def open(self, pattern, scheme):
        self.scheme, self.types = scheme, [pattern[0], pattern[0], pattern[1], pattern[1]]
        self.address = f"tcp://127.0.0.1:{free_port()}" if scheme == "tcp" else f"{scheme}://{self.folder}/s"
        for index, kind in enumerate(self.types):
            real = self.contexts[0].socket(getattr(zmq, kind))
            self.sockets.append((real, self.simulation.run(self.contexts[1].socket, getattr(zmq, kind))))
            for option, value in {zmq.LINGER: 0, zmq.RECONNECT_IVL: 1, zmq.IDENTITY: b"s%d" % index}.items():
                self.both(index, lambda each, option=option, value=value: each.setsockopt(option, value))
            if kind == "SUB":
                self.both(index, lambda each: each.subscribe(b"a"))

    def both(self, index, call):
        real, virtual = self.sockets[index]
        answer = self.simulation.run(outcome, lambda: call(virtual))
        assert answer == outcome(lambda: call(real))
        self.last_answer = answer
        return answer

    def pipes(self, index):
        network = self.simulation._coordinator._network
        return network._sockets[self.simulation._process, self.sockets[index][1].handle].pipes

    @rule(index=st.sampled_from([0, 1]))
    def bind(self, index):
        if index in self.attached:
            return
        if self.both(index, lambda each: each.bind(self.address) and None) is None:
            self.attached.add(index)

    @rule(index=st.sampled_from([2, 3]))
    def connect(self, index):
        if index not in self.attached:
            self.attached.add(index)
            self.both(index, lambda each: each.connect(self.address) and None)

    @rule(index=st.integers(0, 3), head=st.sampled_from([(), (b"",), (b"b",), (b"s2",), (b"s2", b""), (b"s3", b"")]))
    def send(self, index, head=()):
        kind = self.types[index]
        if kind in ("PUSH", "DEALER") and len(self.pipes(index)) > 1:
            return
        if kind == "ROUTER" and not head:  # half a message, which leaves libzmq's socket waiting for the rest
            return
        if kind == "DEALER" and "REP" in self.types:
            head = (b"", *head)
        frames = [*head, b"a%d" % next(self.numbers)]
        self.both(index, lambda each: each.send_multipart(frames, zmq.NOBLOCK))

    @rule(index=st.integers(0, 3))
    def receive(self, index):
        if sum(bool(pipe.inbound) for pipe in self.pipes(index)) > 1:
            return
        self.both(index, lambda each: each.recv_multipart(zmq.NOBLOCK))

    @invariant()
    def pollers_agree(self):
        def poll(poller, side):
            for pair in self.sockets:
                poller.register(pair[side])
            ready = dict(poller.poll(0))
            return [ready.get(pair[side], 0) for pair in self.sockets]

        self.simulation.sleep(1)
        expected, deadline = self.simulation.run(poll, pyzmq.Poller(), 1), time.monotonic() + PATIENCE_S
        agreed = 0
        while agreed < 3 and time.monotonic() < deadline:  # polling also lets libzmq handle its commands
            time.sleep(SETTLE_S / 3)
            agreed = agreed + 1 if poll(zmq.Poller(), 0) == expected else 0
        assert poll(zmq.Poller(), 0) == expected

    def teardown(self):
        self.contexts[0].destroy(0)
        self.simulation.run(self.contexts[1].destroy, 0)
        shutil.rmtree(self.folder)


def test_no_sequence_of_calls_tells_the_two_apart():
    run_state_machine_as_test(
        SideBySide, settings=settings(max_examples=30, stateful_step_count=25, phases=[Phase.generate])
    )


@pytest.fixture
def machine():
    machine = SideBySide()
    yield machine
    machine.teardown()


def steps(machine, *calls):
    answers = []
    for name, *arguments in calls:
        getattr(machine, name)(*arguments)
        answers.append(machine.last_answer)
        machine.pollers_agree()
    return answers


def test_req_must_take_turns(machine):
    machine.open(("REP", "REQ"), "tcp")
    answers = steps(machine, ("bind", 0), ("connect", 2), ("receive", 2), ("send", 2), ("send", 2))
    assert answers[2:] == [("ZMQError", zmq.EFSM), None, ("ZMQError", zmq.EFSM)]


@pytest.mark.parametrize("scheme", ["tcp", "ipc", "inproc"])
def test_a_message_sent_before_the_peer_binds_arrives(machine, scheme):
    machine.open(("REP", "REQ"), scheme)
    assert steps(machine, ("connect", 2), ("send", 2), ("bind", 0), ("receive", 0))[-1] == [b"a0"]


def test_a_second_tcp_bind_fails(machine):
    machine.open(("REP", "REQ"), "tcp")
    assert steps(machine, ("bind", 0), ("bind", 1)) == [None, ("ZMQError", errno.EADDRINUSE)]


def test_a_second_ipc_bind_silently_takes_over(machine):
    machine.open(("REP", "REQ"), "ipc")
    answers = steps(machine, ("bind", 0), ("bind", 1), ("connect", 2), ("send", 2), ("receive", 0), ("receive", 1))
    assert answers == [None, None, None, None, ("Again", errno.EAGAIN), [b"a0"]]


def test_the_machine_notices_a_difference(machine, monkeypatch):
    monkeypatch.setattr(zmq_patterns.Req, "take", zmq_patterns.Socket.take)
    machine.open(("REP", "REQ"), "tcp")
    with pytest.raises(AssertionError):
        machine.receive(2)


def test_xpub_hears_what_xsub_subscribes_to(machine):
    machine.open(("XPUB", "XSUB"), "tcp")
    steps(machine, ("bind", 0), ("connect", 2))
    machine.both(2, lambda each: each.send(b"\x01a"))
    machine.pollers_agree()
    assert steps(machine, ("receive", 0), ("send", 0), ("receive", 2)) == [[b"\x01a"], None, [b"a0"]]


@pytest.mark.parametrize("scheme", ["tcp", "ipc"])
def test_a_reply_without_its_delimiter_ends_a_req_sockets_connection(machine, scheme):
    machine.open(("ROUTER", "REQ"), scheme)
    answers = steps(machine, ("bind", 0), ("connect", 2), ("send", 0, (b"s2",)), ("send", 2))
    assert answers[-1] == ("Again", errno.EAGAIN)


def test_a_monitor_tells_of_a_lost_peer_and_of_its_own_end():
    address = f"tcp://127.0.0.1:{free_port()}"

    def story(context):
        server, client, watcher = (context.socket(kind) for kind in (zmq.PULL, zmq.PUSH, zmq.PAIR))
        server.bind(address)
        client.monitor("inproc://events", zmq.EVENT_DISCONNECTED | zmq.EVENT_MONITOR_STOPPED)
        watcher.connect("inproc://events")
        client.connect(address)
        client.send(b"hello")
        told = [server.recv(), watcher.poll(0)]
        server.close(0)
        lost = recv_monitor_message(watcher)
        client.disable_monitor()
        told += [lost["event"], lost["endpoint"], recv_monitor_message(watcher)["event"]]
        context.destroy(0)
        return told

    assert Simulation().run(story, pyzmq.Context()) == story(zmq.Context())
