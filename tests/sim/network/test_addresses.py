import errno

import pytest

from ascendsim.events import AddressClashed
from ascendsim.sim.network.addresses import Addresses, Listener
from ascendsim.sim.world import SimProcess, World

HERE, THERE = SimProcess("a", "w", "node0", ""), SimProcess("b", "w", "node1", "")
BESIDE, BOXED = SimProcess("c", "w", "node0", ""), SimProcess("d", "w", "node0", "box")


@pytest.fixture
def world():
    return World(0)


@pytest.fixture
def addresses(world):
    return Addresses(world, {"node0": ["198.18.0.1"], "node1": ["198.18.0.2"]})


def bind(addresses, party, text):
    addresses.listen(Listener(addresses.parse(party, 0, text, bind=True), party, None), None)


def dial(addresses, party, text):
    listener = addresses.find(addresses.parse(party, 0, text, bind=False))
    return listener and listener.process


def test_each_host_has_its_own_ports(addresses):
    bind(addresses, HERE, "tcp://*:5000")
    bind(addresses, THERE, "tcp://*:5000")
    assert dial(addresses, HERE, "tcp://198.18.0.2:5000") is THERE
    assert dial(addresses, HERE, "tcp://localhost:5000") is HERE


def test_containers_share_ports_and_not_ipc_paths(addresses, world):
    for party in (HERE, BOXED):
        bind(addresses, party, "ipc:///tmp/x")
    assert not world.events
    bind(addresses, HERE, "tcp://198.18.0.1:5000")
    with pytest.raises(OSError, match="5000") as raised:
        bind(addresses, BOXED, "tcp://*:5000")
    assert raised.value.errno == errno.EADDRINUSE


def test_a_clash_names_both_owners(addresses, world):
    bind(addresses, HERE, "ipc:///tmp/x")
    bind(addresses, BESIDE, "ipc:///tmp//x")
    assert list(world.events) == [AddressClashed(0, "c", "w", "ipc:///tmp//x", "a", "w", True, None)]


def test_a_loopback_listener_cannot_be_reached_from_another_host(addresses):
    bind(addresses, HERE, "tcp://127.0.0.1:5000")
    assert dial(addresses, THERE, "tcp://198.18.0.1:5000") is None


def test_another_hosts_address_cannot_be_bound(addresses):
    with pytest.raises(OSError, match="5000") as raised:
        bind(addresses, HERE, "tcp://198.18.0.2:5000")
    assert raised.value.errno == errno.EADDRNOTAVAIL
