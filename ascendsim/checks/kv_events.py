"""The check `kv-events` holds when, at rest, the KV events of each engine agree with its cache and with its pool.

A pool evicts without an event. So once a pool has lost anything, it is not compared.
"""

import re
from collections.abc import Iterator

from ascendsim import events
from ascendsim.findings import Details, Finding
from ascendsim.protocol.fault_kinds import KINDS

_HASH_END = re.compile(r"[\da-f]{16}(?![\da-f])")


class BlocksNotHeld(Details, check="kv-events", code="announced-not-held", cause=("medium",)):
    """The KV events announce blocks that the prefix cache or the pool does not hold."""

    blocks: int
    medium: str  # This is "cache" or "pool".
    block_hash: str

    def describe(self) -> str:
        return (
            f"the events announce {self.blocks} blocks that the {self.medium} does not hold, such as {self.block_hash}"
        )


class BlocksNotAnnounced(Details, check="kv-events", code="held-not-announced"):
    """The prefix cache holds blocks that the KV events do not announce."""

    blocks: int
    block_hash: str

    def describe(self) -> str:
        return f"the cache holds {self.blocks} blocks that the events do not announce, such as {self.block_hash}"


class KVEventsCheck:
    """This check compares the blocks that each engine has announced with those that are held at rest."""

    def __init__(self) -> None:
        self._replays: list[events.KVEventsReplayed] = []
        self._pools: dict[str, str] = {}
        self._keys: dict[str, tuple[str, ...]] = {}
        self._pools_spoiled = False

    def on(self, event: events.Event) -> None:
        match event:
            case events.KVEventsReplayed():
                self._replays.append(event)
            case events.PoolJoined(instance=instance):
                self._pools[instance] = event.pool
            case events.PoolListed(pool=pool):
                self._keys[pool] = event.keys
            case events.PoolEvicted() | events.InstanceDown():
                self._pools_spoiled = True
            case events.FaultInjected():
                self._pools_spoiled |= KINDS[event.kind].removes_keys

    def findings(self) -> Iterator[Finding]:
        for replay in self._replays:
            for medium, names in (("cache", replay.only_announced), ("pool", self._not_in_pool(replay))):
                if names:
                    yield Finding.at(replay.time_ns, replay.instance, BlocksNotHeld(len(names), medium, names[0]))
            if names := replay.only_cached:
                yield Finding.at(replay.time_ns, replay.instance, BlocksNotAnnounced(len(names), names[0]))

    def _not_in_pool(self, replay: events.KVEventsReplayed) -> tuple[str, ...]:
        """Return the blocks that the events place in the pool, and whose hash is in none of the pool's keys."""
        pool = self._pools.get(replay.instance, "")
        keys = self._keys.get(pool)
        if keys is None or self._pools_spoiled:
            return ()
        held = {name for key in keys for name in _HASH_END.findall(key)}
        if keys and held.isdisjoint(replay.elsewhere):  # This pool's keys do not seem to contain block hashes.
            return ()
        return tuple(name for name in replay.elsewhere if name not in held)
