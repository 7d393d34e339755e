"""The stand-in for Mooncake follows its version, its device and its variables. Each test names its source."""

import ctypes
import inspect
import json

import pytest
from mooncake_worlds import VirtualWorld

from ascendsim.checks.transport import TransportCheck
from ascendsim.guest.shims.mooncake import MooncakeDistributedStore, ReplicateConfig, TransferEngine
from ascendsim.protocol.messages import PHANTOM_BASE
from ascendsim.sim.kv.mooncake_store import TRANSFER_FAILED
from ascendsim.sim.world import SimProcess
from ascendsim.targets.sources import image_contents

ROCE, FABRIC, CONFIG = "HCCL_INTRA_ROCE_ENABLE", "ASCEND_ENABLE_USE_FABRIC_MEM", "ASCEND_GLOBAL_RESOURCE_CONFIG"
OLD, USUAL = (0, 3, 11, 1), (0, 3, 13)
WRITER, NEIGHBOUR = SimProcess("writer", "worker", "node0", ""), SimProcess("neighbour", "worker", "node0", "")
FAR_AWAY = SimProcess("far", "worker", "node1", "")
BUFFER = ctypes.create_string_buffer(64)
ADDRESS = ctypes.addressof(BUFFER)


@pytest.fixture
def world(monkeypatch):
    def world(version=USUAL, generation="A2", **env):
        for name in (ROCE, FABRIC, CONFIG, "ASCEND_BUFFER_POOL", "ASCEND_LOCAL_COMM_RES"):
            monkeypatch.delenv(name, raising=False)
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        made = VirtualWorld(monkeypatch, version, generation)
        made.run_as(WRITER)
        return made

    return world


def new_store(lent_bytes=0, *, registers=True, **arguments):
    store = MooncakeDistributedStore()
    assert store.setup("host", "P2PHANDSHAKE", lent_bytes, 0, "ascend", "", "master", **arguments) == 0
    if registers:
        assert store.register_buffer(ADDRESS, 64) == 0
    return store


def new_engine():
    engine = TransferEngine()
    assert engine.initialize("host", "P2PHANDSHAKE", "ascend", "") == 0
    return engine


def put(store, config=None):
    return store.batch_put_from_multi_buffers(["key"], [[ADDRESS]], [[8]], config)[0]


def findings(world):
    check = TransportCheck()
    for event in world.events:
        check.on(event)
    return [(each.code, each.severity) for each in check.findings()]


def put_into_segment_of(world, owner):
    world.run_as(owner)
    new_store(1000)
    world.run_as(WRITER)
    return put(new_store())


@pytest.mark.parametrize(
    ("version", "env"),
    [
        (USUAL, {}),
        (USUAL, {ROCE: "0"}),
        (USUAL, {"ASCEND_BUFFER_POOL": "0:0"}),
        (USUAL, {CONFIG: '{"comm_resource_config.protocol_desc": ["roce:device"], "store": {}}'}),
        ((0, 3, 8, 1), {}),
    ],
)
def test_on_a2_hccs_does_not_reach_a_neighbours_host_memory(world, version, env):
    """Source: HIXL-interface.md, on OPTION_BUFFER_POOL. vllm-ascend's kv_pool_helpers.py saw it with two cards."""
    made = world(version, **env)
    assert put_into_segment_of(made, NEIGHBOUR) == TRANSFER_FAILED
    assert findings(made) == [("pool-over-hccs", "error")]


@pytest.mark.parametrize(
    ("version", "owner", "env"),
    [
        (USUAL, NEIGHBOUR, {ROCE: "1"}),
        (USUAL, NEIGHBOUR, {"ASCEND_BUFFER_POOL": "4:8"}),
        (USUAL, NEIGHBOUR, {CONFIG: '{"comm_resource_config.protocol_desc": ["roce:device"]}'}),
        (USUAL, NEIGHBOUR, {CONFIG: '{"store": {"comm_resource_config": {"protocol_desc": "roce:device"}}}'}),
        ((0, 3, 7, 2), NEIGHBOUR, {}),
        (USUAL, WRITER, {}),
        (USUAL, FAR_AWAY, {}),
    ],
)
def test_on_a2_a_pool_works_over_roce_through_buffers_or_within_one_process(world, version, owner, env):
    """Source: Mooncake's IsRoceModeEnabled, and its local copy in transfer_executor_base.cpp.

    v0.3.7.post2 has the buffer pool on. vllm-ascend schedules a pool on one A2 card, with none of the variables.
    """
    made = world(version, **env)
    assert (put_into_segment_of(made, owner), findings(made)) == (0, [])


def test_a_client_that_prefers_its_own_segment_needs_no_link(world):
    """Source: Mooncake's allocation_strategy.h, which tries the preferred segments first."""
    made = world()
    made.run_as(NEIGHBOUR)
    new_store(5000)
    made.run_as(WRITER)
    store, config = new_store(1000), ReplicateConfig()
    assert put(store, config) == TRANSFER_FAILED
    config.preferred_segment = store.get_hostname()
    assert put(store, config) == 0


@pytest.mark.parametrize(("env", "found"), [({}, [("pool-over-hccs", "warning")]), ({FABRIC: "1"}, [])])
def test_on_a3_a_pool_over_hccs_is_only_a_warning(world, env, found):
    """Source: HIXL's benchmarks/README_en.md rules it out, but 0.23.0 schedules test_qwen3_30b_acc.py that way."""
    made = world(generation="A3", **env)
    assert (put_into_segment_of(made, NEIGHBOUR), findings(made)) == (0, found)


@pytest.mark.parametrize(("generation", "gib", "found"), [("A2", 25, 0), ("A2", 26, 1), ("A3", 26, 1), ("A5", 26, 0)])
def test_more_than_50_gb_of_device_memory_is_a_warning(world, generation, gib, found):
    """Source: HIXL-interface.md, on RegisterMem. HIXL's code has no such check, so the call still succeeds."""
    made, engine = world(generation=generation), new_engine()
    assert engine.register_memory(0, 100 << 30) == 0  # This is host memory.
    assert engine.batch_register_memory([PHANTOM_BASE, PHANTOM_BASE + (64 << 30)], [gib << 30] * 2) == 0
    assert findings(made) == [("too-much-registered", "warning")] * found


@pytest.mark.parametrize(("env", "code"), [({}, TRANSFER_FAILED), ({FABRIC: "1"}, 0), ({FABRIC: "0"}, 0)])
def test_any_value_gives_a_stores_own_engine_fabric_memory(world, env, code):
    """Source: InitTransferEngine in Mooncake's client_service.cpp."""
    world(generation="A3", **env)
    assert put(new_store(1000, registers=False)) == code


def test_a_store_that_is_given_an_engine_does_not_read_the_variable(world):
    """Source: Client::Create in the same file. vllm-ascend's test_deepseek_v4.py sets the variable to 0 that way."""
    made = world(**{FABRIC: "0"})
    assert put(new_store(1000, registers=False, engine=new_engine())) == TRANSFER_FAILED
    assert findings(made) == []


@pytest.mark.parametrize("value", ["1", "0", ""])
def test_a2_has_no_fabric_memory(world, value):
    """Source: HIXL-interface.md, on OPTION_ENABLE_USE_FABRIC_MEM, and vllm-ascend's kv_pool_helpers.py."""
    made = world(**{FABRIC: value})
    assert MooncakeDistributedStore().setup("host", "P2PHANDSHAKE", 1000, 0, "ascend", "", "master") != 0
    assert findings(made) == [("no-fabric-memory", "error")]


@pytest.mark.parametrize(
    ("version", "env", "code"),
    [
        (USUAL, {FABRIC: "1"}, -1),
        (OLD, {FABRIC: "1"}, 0),
        (USUAL, {CONFIG: json.dumps({"fabric_memory.max_capacity": 32})}, 0),
        (USUAL, {CONFIG: json.dumps({"store": {"fabric_memory": {}}})}, -1),
    ],
)
def test_the_stores_fabric_memory_is_not_that_of_another_engine(world, version, env, code):
    """Source: allocateLocalSegmentID in ascend_direct_transport.cpp. In v0.3.11.post1 it is the whole process's."""
    world(version, "A3", **env)
    new_store(1000)
    own, peer = new_engine(), new_engine()
    assert peer.register_memory(ADDRESS, 32) == 0
    assert own.transfer_sync_read(f"host:{peer.get_rpc_port()}", ADDRESS + 32, ADDRESS, 8) == code


def test_two_clients_in_one_process_keep_their_own_engines(world):
    """Source: Client::Create in Mooncake's client_service.cpp, which makes an engine for each client."""
    world()
    worker, scheduler = new_store(1000), new_store(registers=False)
    assert (put(scheduler), put(worker)) == (TRANSFER_FAILED, 0)
    read = [each.batch_get_into(["key"], [ADDRESS + 8], [8])[0] for each in (scheduler, worker)]
    assert read == [TRANSFER_FAILED, 8]


@pytest.mark.parametrize(("version", "has_them"), [(OLD, False), ((0, 3, 12, 1), False), (USUAL, True)])
def test_sessions_come_with_their_version(world, version, has_them):
    """Source: store_py.cpp at Mooncake's tags."""
    made = world(version)
    for holder in (MooncakeDistributedStore, MooncakeDistributedStore()):
        assert hasattr(holder, "batch_put_session_start") == has_them
    assert bool(made.notes) != has_them


@pytest.mark.parametrize(
    ("argument", "before", "since"),
    [("tenant_id", OLD, (0, 3, 12)), ("enable_ssd_offload", (0, 3, 10, 1), (0, 3, 10, 2))],
)
def test_the_arguments_of_setup_come_with_their_version(world, argument, before, since):
    """Source: the same file."""
    world(before)
    assert argument not in inspect.signature(MooncakeDistributedStore.setup).parameters
    with pytest.raises(TypeError, match=argument):
        new_store(**{argument: ""})
    world(since)
    assert argument in inspect.signature(MooncakeDistributedStore.setup).parameters
    new_store(**{argument: ""})


@pytest.mark.parametrize(("version", "has_arrays"), [(USUAL, False), ((0, 3, 14, 1), True)])
def test_the_calls_for_arrays_come_with_their_version(world, version, has_arrays):
    """Source: vllm-ascend's mooncake_transfer_engine.py."""
    world(version)
    assert hasattr(TransferEngine(), "batch_transfer_sync_read_arrays") == has_arrays


@pytest.mark.parametrize(
    ("generation", "file", "text", "version"),
    [
        ("A5", "Dockerfile.a5", 'RUN pip install "mooncake-transfer-engine-npu===0.3.14.post1"', (0, 3, 14, 1)),
        ("A3", "Dockerfile.a3", "ARG MOONCAKE_TAG=0.3.9\nRUN pip install mooncake-transfer-engine==$TAG", (0, 3, 9)),
        ("A2", "Dockerfile", 'ARG MOONCAKE_TAG="v0.3.7.post2"', (0, 3, 7, 2)),
        ("A2", "Dockerfile", "# pip install mooncake-transfer-engine==0.3.1", USUAL),
        ("_310P", "Dockerfile.310p", 'ARG MOONCAKE_INDEX_URL="https://index.example/simple"', None),
    ],
)
def test_an_image_has_the_mooncake_of_its_own_dockerfile(write, generation, file, text, version):
    """Source: vllm-ascend's Dockerfiles. That of 0.35.0rc1 for A5 has no ARG, and the 310P's installs no Mooncake."""
    assert image_contents(write(text, file).parent, generation)[2] == version
