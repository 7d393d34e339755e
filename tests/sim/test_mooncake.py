import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascendsim import mocks
from ascendsim.events import SECOND
from ascendsim.interfaces import Fault
from ascendsim.sim import mooncake_engine as engine
from ascendsim.sim import mooncake_store as store
from ascendsim.sim.faults import Faults
from ascendsim.sim.memcache import MemCache
from ascendsim.sim.remote_memory import Regions
from ascendsim.sim.world import SimProcess, World

A, B = SimProcess("a", "w", "node0", ""), SimProcess("b", "w", "node1", "")


class Cluster:
    granule_bytes = 1

    def __init__(self):
        self.world, self.dead = World(0), set()
        self.memory = {A: bytearray(b"abcdefgh" * 32), B: bytearray(256)}
        self.faults = Faults(self.world)
        self.engines = engine.TransferEngines(self.world, self, self.faults, mocks.Fabric())
        self.stores = store.Stores(self.world, self, self.faults, dict)
        self.port = self.engines.open(A, "a")
        self.engines.register(A, self.port, 0, 16)
        self.own = self.engines.open(B, "b")
        self.stores.join(A, "master", 100)

    def alive(self, party):
        return party not in self.dead

    def read(self, party, spans):
        return [bytes(self.memory[party][start : start + size]) for start, size in spans]

    def write(self, party, pieces, writer):
        for start, data in pieces:
            self.memory[party][start : start + len(data)] = data
        return True

    def finish(self, work):
        return self.world.env.run(self.world.env.process(work))

    def wait(self, seconds):
        self.world.env.run(self.world.now_ns + seconds * SECOND)

    def pull(self, remote, size):
        return self.finish(self.engines.transfer(B, self.own, f"a:{self.port}", False, [0], [remote], [size]))

    def put(self, key, start=0, size=4):
        return self.finish(self.stores.put(A, "master", [key], [[(start, size)]]))[0]

    def get(self, key, size=4):
        return self.finish(self.stores.get(B, "master", [key], [[(0, size)]]))[0]

    def exists(self, *keys):
        return self.finish(self.stores.exists(B, "master", keys))


@pytest.fixture
def cluster():
    return Cluster()


def test_a_transfer_reaches_only_registered_memory(cluster):
    assert cluster.pull(12, 8) == -1
    assert not any(cluster.memory[B])
    assert cluster.pull(2, 4) == 0
    assert cluster.memory[B][:5] == b"cdef\0"


@pytest.mark.parametrize("name", ["a:12345", "a:0:npu_3"])
def test_an_engine_is_known_by_its_host_and_the_port_that_it_drew(cluster, name):
    cluster.port = cluster.engines.open(A, name)
    cluster.engines.register(A, cluster.port, 0, 16)
    assert cluster.pull(0, 4) == 0


def test_regions_cannot_overlap(cluster):
    assert cluster.engines.register(A, cluster.port, 8, 16) == engine.OVERLAPS
    assert cluster.engines.register(A, cluster.port, 16, 16) == 0
    assert cluster.engines.unregister(A, cluster.port, 8) == engine.NOT_REGISTERED


def test_a_transfer_from_a_dead_peer_fails(cluster):
    cluster.dead.add(A)
    assert cluster.pull(0, 4) == -1


def test_data_still_lands_after_a_time_out(cluster):
    cluster.faults.plan(Fault("transfer-delay", 1, 40))
    assert cluster.pull(0, 4) == -1
    assert not any(cluster.memory[B])
    cluster.wait(20)
    assert cluster.memory[B][:4] == b"abcd"


def test_the_first_value_of_a_key_stays(cluster):
    assert [cluster.put("k"), cluster.put("k", start=4), cluster.get("k")] == [0, 0, 4]
    assert cluster.memory[B][:4] == b"abcd"


def test_a_read_needs_the_key_and_a_buffer_of_its_size(cluster):
    cluster.put("k")
    assert [cluster.get("other"), cluster.get("k", 2)] == [store.NOT_FOUND, store.INVALID]


def test_a_lookup_leases_the_key(cluster):
    cluster.put("k")
    assert cluster.exists("k", "other") == [1, 0]
    assert cluster.stores.remove(A, "master", "k", False) == store.LEASED
    cluster.wait(11)
    assert cluster.stores.remove(A, "master", "k", False) == 0


def test_a_full_pool_refuses_and_then_evicts_the_oldest(cluster):
    assert [cluster.put(key, size=40) for key in "xyz"] == [0, 0, store.NO_SPACE]
    cluster.wait(1)
    assert cluster.exists("x", "y") == [0, 1]


def test_a_dead_clients_keys_hit_until_its_heartbeat_is_overdue(cluster):
    cluster.put("k")
    cluster.dead.add(A)
    cluster.stores.forget(A)
    assert (cluster.exists("k"), cluster.get("k")) == ([1], store.TRANSFER_FAILED)
    cluster.wait(11)
    assert cluster.exists("k") == [0]


def test_an_object_in_a_session_is_hidden_until_the_session_ends():
    cluster = Cluster()
    stores, finish = cluster.stores, cluster.finish
    assert finish(stores.start_put(A, "master", ["k", "k"], [8, 8])) == [0, store.INVALID]
    assert finish(stores.start_put(B, "master", ["k"], [8])) == [store.EXISTS]
    assert finish(stores.put_ranges(A, "master", ["k", "k"], [[(4, (0, 4))], [(6, (0, 4))]])) == [4, store.INVALID]
    assert finish(stores.start_get(B, "master", ["k", "other"])) == [store.NOT_READY, store.NOT_FOUND]
    assert finish(stores.end_put(A, "master", ["k", "k"], True)) == [0, store.INVALID]
    assert finish(stores.start_get(B, "master", ["k"])) == [0]
    assert finish(stores.get_ranges(B, "master", ["k"], [[(2, (0, 6))]])) == [6]
    assert cluster.memory[B][:6] == b"\0\0abcd"
    cluster.wait(11)
    assert finish(stores.get_ranges(B, "master", ["k"] * 2, [[(0, (0, 1))]] * 2)) == [
        store.LEASE_EXPIRED,
        store.INVALID,
    ]


def test_memcache_copies_by_address_and_publishes_only_what_was_finished():
    cluster = Cluster()
    cache, finish = MemCache(cluster.world, cluster, cluster.faults, dict), cluster.finish
    cache.init(A)
    kept, dropped = finish(cache.allocate(A, ["kept", "dropped"], [8, 8]))
    assert finish(cache.copy(A, [kept + 4], [(0, 4)], True)) == 0
    assert finish(cache.copy(A, [dropped + 6], [(0, 4)], True)) < 0
    assert finish(cache.key_info(B, ["kept"])) == [None]
    finish(cache.finish(A, ["kept", "dropped"], [0, -1]))
    assert finish(cache.key_info(B, ["kept", "dropped"])) == [(8, kept), None]
    assert finish(cache.copy(B, [kept + 4], [(0, 4)], False)) == 0
    assert cluster.memory[B][:4] == b"abcd"


@given(st.lists(st.tuples(st.sampled_from(["add", "remove", "covers"]), st.integers(0, 30), st.integers(1, 8))))
def test_regions_agree_with_a_plain_list(calls):
    regions, ranges = Regions(), []
    for call, address, length in calls:
        span = range(address, address + length)
        if call == "covers":
            assert regions.covers(address, length) == any(set(span) <= set(each) for each in ranges)
        elif call == "remove":
            assert regions.remove(address) == any(each.start == address for each in ranges)
            ranges = [each for each in ranges if each.start != address]
        else:
            free = all(set(span).isdisjoint(each) for each in ranges)
            assert regions.add(address, length) == free
            ranges += [span] if free else []
