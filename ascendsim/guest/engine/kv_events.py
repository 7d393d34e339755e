"""This module replays an engine's KV events as a subscriber does, and compares the result with the prefix cache."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ascendsim.events import Event, KVEventsReplayed
from ascendsim.guest.compat import adapters
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.upstream import patch, probe

_DEVICE = (None, "GPU", "NPU")


class Subscriber:
    """Equal blocks may be stored twice. Some subscribers count the copies and some do not, so either view will do."""

    def __init__(self) -> None:
        self._copies: Counter[tuple[bool, Any, str]] = Counter()  # on the device, the group, and the hash
        self._last_stored: set[tuple[bool, Any, str]] = set()

    def replay(self, events: Iterable[Any]) -> None:
        for event in events:
            kind = type(event).__name__
            place = probe(event, "medium") in _DEVICE, probe(event, "group_idx", 0)
            keys = [(*place, _name(each)) for each in probe(event, "block_hashes", ())]
            if kind == "BlockStored":
                self._copies.update(keys)
                self._last_stored.update(keys)
            elif kind == "BlockRemoved":
                self._copies.subtract(keys)
                self._last_stored.difference_update(keys)
            elif kind == "AllBlocksCleared":
                self._copies.clear()
                self._last_stored.clear()

    def certainly(self, *, on_device: bool) -> set[str]:
        return {name for is_device, _, name in self._last_stored if is_device == on_device}

    def perhaps_on_device(self) -> set[str]:
        return {name for is_device, _, name in (*+self._copies, *self._last_stored) if is_device}


def _name(block_hash: int | bytes | str) -> str:
    """Return a hash's last 64 bits, which are all that an event has by default."""
    if isinstance(block_hash, int):
        return f"{block_hash % 2**64:016x}"
    return (block_hash if isinstance(block_hash, str) else block_hash.hex())[-16:]


_watched: list[tuple[Any, Subscriber]] = []


def watch(engine: Any) -> None:
    config = engine.vllm_config.kv_events_config
    if config is None or not config.enable_kv_cache_events:
        return
    subscriber, publisher = Subscriber(), engine.scheduler.kv_event_publisher

    def publish(send: Any, batch: Any) -> Any:
        subscriber.replay(batch.events)
        return send(batch)

    patch(publisher, "publish", publish)
    _watched.append((engine.scheduler, subscriber))


def compare() -> list[Event]:
    found: list[Event] = []
    for scheduler, subscriber in _watched:
        hashes, unsent = adapters.prefix_cache(scheduler)
        subscriber.replay(unsent)
        cached, spec = set(map(_name, hashes)), this_process().spec
        replayed = KVEventsReplayed(
            loop.now_ns,
            instance=spec.instance,
            process=spec.name,
            only_announced=tuple(sorted(subscriber.certainly(on_device=True) - cached)),
            only_cached=tuple(sorted(cached - subscriber.perhaps_on_device())),
            elsewhere=tuple(sorted(subscriber.certainly(on_device=False))),
        )
        found.append(replayed)
    return found
