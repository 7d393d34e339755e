"""Things to do with Mooncake. Each yields what it sees, and the real and the virtual one must show the same."""

MIB = 1 << 20
PAST_THE_LEASE_S = 12
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def put(node, key, offset=0, size=8):
    return node.store.batch_put_from_multi_buffers([key], [[node.base + offset]], [[size]])[0]


def get(node, key, *sizes):
    starts = [node.base + 100 * index for index in range(len(sizes))]
    return node.store.batch_get_into_multi_buffers([key], [starts], [list(sizes)])[0]


def pair(world, lent_bytes=32 * MIB):
    owner, reader = world.node().join(lent_bytes), world.node().join(0)
    owner.write(0, "abcdefghijklmnop")
    return owner, reader


@case
def registration(world):
    node = world.node()
    engine, base = node.engine, node.base
    yield "new", engine.register_memory(base, 4096)
    yield "again", engine.register_memory(base, 4096)
    yield "overlapping", engine.register_memory(base + 2048, 4096)
    yield "adjacent", engine.register_memory(base + 4096, 4096)
    yield "empty", engine.register_memory(base + 16384, 0)
    yield "unregistering", [engine.unregister_memory(base) for _ in range(2)]


@case
def transfers(world):
    peer, node = world.node(), world.node()
    peer.write(0, "abcdefghijklmnop")
    for start in (0, 4096):
        peer.engine.register_memory(peer.base + start, 4096)

    def move(way, *spans):
        node.write(0, "0123456789")
        local, remote = ([base + span[side] for span in spans] for side, base in enumerate((node.base, peer.base)))
        method = getattr(node.engine, f"batch_transfer_sync_{way}")
        return [method(peer.session, local, remote, [span[2] for span in spans]), node.read(0, 10), peer.read(0, 10)]

    yield "a read into memory that is not registered", move("read", (1, 3, 5))
    yield "a write", move("write", (0, 2, 3))
    yield "an empty batch", move("read")
    yield "past the end", move("read", (0, 8190, 8))
    yield "across two regions", move("read", (0, 4092, 8))
    yield "a refused write", move("write", (0, 9000, 4))
    yield "lists of two lengths", node.engine.batch_transfer_sync_read(peer.session, [node.base], [], [4])
    world.kill(peer)
    yield "a dead peer", node.engine.batch_transfer_sync_read(peer.session, [node.base], [peer.base], [4])


@case
def puts_and_gets(world):
    owner, reader = pair(world)
    yield "a put", put(owner, "k")
    yield "a duplicate", [put(owner, "k", 8), put(owner, "k", 8, 4)]
    yield "the first value stays", [get(reader, "k", 8), reader.read(0, 8)]
    yield "into two buffers", [get(reader, "k", 3, 5), reader.read(100, 5)]
    yield "too small, and too large", [get(reader, "k", 4), get(reader, "k", 16)]
    yield "a missing key", [get(reader, "other", 8), reader.store.batch_is_exist(["other", "k"])]
    yield "no size, and no key", [put(owner, "empty", 0, 0), put(owner, "")]
    yield "a buffer twice", owner.store.register_buffer(owner.base, MIB)
    yield "an unknown buffer", owner.store.unregister_buffer(owner.base + 64)


@case
def leases(world):
    owner, reader = pair(world)
    for key in ("looked up", "only put"):
        put(owner, key)
    reader.store.batch_is_exist(["looked up"])
    yield "at once", [owner.store.remove(key) for key in ("looked up", "only put", "missing")]
    world.wait(PAST_THE_LEASE_S)
    yield "later", owner.store.remove("looked up")


@case
def eviction(world):
    owner, reader = pair(world)
    yield "too large", owner.store.batch_put_from_multi_buffers(["k"], [[owner.base] * 16], [[4 * MIB] * 16])
    codes = [put(owner, "leased", 0, MIB)]
    reader.store.batch_is_exist(["leased"])
    for number in range(45):
        codes.append(put(owner, str(number), 0, MIB))
        world.wait(0.1)
    yield "puts at leisure", sorted(set(codes))
    yield "the leased, the oldest and the newest", reader.store.batch_is_exist(["leased", "0", "44"])
    yield "an evicted key", get(reader, "0", MIB)
    keys = [f"burst {number}" for number in range(40)]
    yield "a burst", sorted(set(owner.store.batch_put_from_multi_buffers(keys, [[owner.base]] * 40, [[MIB]] * 40)))


@case
def a_dead_owner(world):
    owner, reader = pair(world)
    put(owner, "k")
    world.kill(owner)
    yield "at first", [reader.store.batch_is_exist(["k"]), get(reader, "k", 8)]
    world.wait(PAST_THE_LEASE_S + 3)
    yield "later", [reader.store.batch_is_exist(["k"]), get(reader, "k", 8), put(reader, "new")]


@case
def sessions(world):
    owner, reader = pair(world)
    ours, theirs = owner.store, reader.store

    def write(offset):
        return ours.batch_put_from_multi_buffer_ranges(["k"], [[owner.base]], [[4]], [[offset]])

    def read(offset):
        return theirs.batch_get_into_multi_buffer_ranges(["k"], [[reader.base]], [[4]], [[offset]])

    yield "no session", [write(0), read(0), theirs.batch_get_session_start(["k"])]
    yield "starts", [store.batch_put_session_start(["k"], [8]) for store in (ours, ours, theirs)]
    yield "hidden", [theirs.batch_is_exist(["k"]), theirs.batch_get_session_start(["k"]), get(reader, "k", 8)]
    yield "writes", [write(4), write(6)]
    yield "ends", [ours.batch_put_session_end(["k"]) for _ in range(2)]
    yield "reads", [theirs.batch_get_session_start(["k"]), read(4), reader.read(0, 4), read(6)]
    ours.batch_put_session_start(["revoked"], [8])
    yield "revoked", [*(ours.batch_put_session_revoke(["revoked"]) for _ in range(2)), ours.is_exist("revoked")]
    world.wait(PAST_THE_LEASE_S)
    yield "past the lease", [read(4), read(4), theirs.batch_get_session_end(["k"])]
