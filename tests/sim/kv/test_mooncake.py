from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascendsim import mocks
from ascendsim.events import SECOND, Noted, PoolJoined
from ascendsim.interfaces import Fault
from ascendsim.protocol.messages import PHANTOM_BASE, Transport
from ascendsim.scenario.schema import MooncakeMaster
from ascendsim.sim.faults import Faults
from ascendsim.sim.kv import mooncake_engine as engine
from ascendsim.sim.kv import mooncake_store as store
from ascendsim.sim.kv.memcache import NAME, MemCache
from ascendsim.sim.kv.pool import PoolRules
from ascendsim.sim.kv.remote_memory import Regions
from ascendsim.sim.world import SimProcess, World

A, B = SimProcess("a", "w", "node0", ""), SimProcess("b", "w", "node1", "")


class Cluster:
    granule_bytes = 1

    def __init__(self):
        self.world, self.dead = World(0), set()
        self.memory = {A: bytearray(b"abcdefgh" * 32), B: bytearray(256)}
        self.faults = Faults(self.world)
        self.engines = engine.TransferEngines(self.world, self, self.faults, mocks.Fabric())
        self.stores = store.Stores(self.world, self, self.faults, dict, engines=self.engines.engines)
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

    def put(self, key, start=0, size=4, port=None):
        return self.finish(self.stores.put(A, "master", [key], [[(start, size)]], port))[0]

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
    cache.init(A, init_bm=True)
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


# The rules of Ascend's transport. docs/simulation.md lists them too.

ASCEND = Transport(is_ascend=True, checks_registration=True, most_regions=256, hccs="cluster")


@pytest.fixture
def ascend(cluster):
    cluster.port, cluster.own = cluster.engines.open(A, "a", ASCEND), cluster.engines.open(B, "b", ASCEND)
    cluster.engines.register(A, cluster.port, 0, 16)
    cluster.engines.register(B, cluster.own, 0, 8)
    return cluster


def test_both_sides_must_be_registered(ascend):
    """Source: HIXL-interface.md, on RegisterMem and TransferSync."""
    assert [ascend.pull(0, 8), ascend.pull(0, 9)] == [0, -1]
    assert "b has not registered" in next(each.text for each in ascend.world.events if isinstance(each, Noted))


def test_a_pools_client_must_have_registered_its_buffers(ascend):
    """Source: vllm-ascend's kv_cache_pool_troubleshooting.md, Q13."""
    assert [ascend.put("inside", 12, port=ascend.port), ascend.put("outside", 13, port=ascend.port)] == [
        0,
        store.TRANSFER_FAILED,
    ]


@pytest.mark.parametrize(
    ("offset", "hccs", "refused"),
    [(0, "cluster", False), (512, "cluster", True), (512, "host", False), (512, "none", False)],
)
def test_hccs_needs_aligned_device_memory(offset, hccs, refused):
    """Source: Mooncake's ascend_direct_transport.md."""
    own = engine.Engine(A, "a", replace(ASCEND, hccs=hccs))
    own.regions.add(PHANTOM_BASE + offset, 4096)
    assert bool(own.refusal([(PHANTOM_BASE + 1024, 8)], B)) == refused


def test_an_engine_has_256_regions(ascend):
    """Source: MAX_HCCL_REGISTER_REGIONS in vllm-ascend's kv_transfer/utils/utils.py."""
    codes = [ascend.engines.register(A, ascend.port, 16 * index, 16) for index in range(1, 257)]
    assert codes == [0] * 255 + [-1]


@pytest.mark.parametrize(("seconds", "code"), [(19, 0), (21, -1)])
def test_nothing_lands_after_the_second_attempt(ascend, seconds, code):
    """Source: kTransferRetryTimes in Mooncake's transfer_executor_base.cpp."""
    ascend.faults.plan(Fault("transfer-delay", 1, seconds))
    assert ascend.pull(0, 4) == code
    ascend.wait(60)
    assert any(ascend.memory[B]) == (code == 0)


def test_a_link_to_a_dead_peer_fails_slowly_and_a_new_one_at_once(ascend):
    """Source: the same file. The second attempt asks the peer for its segment first."""
    ascend.pull(0, 4)
    ascend.dead.add(A)
    assert [(ascend.pull(0, 4), ascend.world.now_ns // SECOND) for _ in range(2)] == [(-1, 10), (-1, 10)]


def test_leases_and_watermarks_follow_the_version_and_the_flags():
    """Source: types.h at Mooncake's tags v0.3.11.post1 and v0.3.12."""
    old, new = (PoolRules.of(version, MooncakeMaster()) for version in ((0, 3, 11), (0, 3, 12)))
    assert [(each.lease_ns // SECOND, each.high_watermark) for each in (old, new)] == [(5, 0.95), (10, 0.9)]
    cluster = Cluster()
    rules = PoolRules.of((0, 3, 11), MooncakeMaster(default_kv_lease_ttl=20_000))
    cluster.stores = store.Stores(cluster.world, cluster, cluster.faults, dict, rules)
    cluster.stores.join(A, "master", 100)
    assert (cluster.put("k"), cluster.exists("k")) == (0, [1])
    cluster.wait(19)
    assert cluster.stores.remove(A, "master", "k", False) == store.LEASED


def test_a_delayed_write_stores_what_its_source_holds_by_then(cluster):
    cluster.faults.plan(Fault("store-write-delay", 1, 2))
    cluster.world.after(SECOND, lambda: cluster.write(A, [(0, b"late")], ""))
    assert (cluster.put("k"), cluster.get("k"), cluster.memory[B][:4]) == (0, 4, b"late")


@pytest.mark.parametrize("init_bm", [True, False])
def test_a_client_of_memcache_that_only_asks_for_keys_has_not_joined_the_pool(cluster, init_bm):
    cache = MemCache(cluster.world, cluster, cluster.faults, dict)
    cache.init(A, init_bm)
    assert any(isinstance(event, PoolJoined) and event.pool == NAME for event in cluster.world.events) == init_bm
    assert cluster.finish(cache.key_info(A, ["k"])) == [None]


def test_memcache_refuses_a_read_after_its_lease(cluster):
    """Source: vllm-ascend's kv_cache_pool_troubleshooting.md, Q11 and Q12."""
    cache, finish = MemCache(cluster.world, cluster, cluster.faults, dict), cluster.finish
    cache.init(A, init_bm=True)
    [address] = finish(cache.allocate(A, ["k"], [8]))
    finish(cache.finish(A, ["k"], [0]))
    finish(cache.lease(B, ["k"], 2 * SECOND))
    assert finish(cache.copy(B, [address], [(0, 4)], False)) == 0
    cluster.wait(3)
    assert finish(cache.copy(B, [address], [(0, 4)], False)) == -3102
