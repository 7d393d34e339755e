"""This module derives what no single probe can see: links, clashes, and a pool that may be full."""

import os
from collections import Counter
from collections.abc import Iterator

from ascendsim import events
from ascendsim_backend.messages import BindRefused, EndpointClosed, SegmentLent

_FULL_SHARE = 0.8  # Mooncake evicts from 0.9 on, and does not tell its clients


def _key(address: str) -> str:
    """Return the key of an address. There is only one host, so a TCP address is its port."""
    scheme, _, rest = address.partition("://")
    return f"tcp:{rest.rpartition(':')[2]}" if scheme == "tcp" else f"{scheme}:{os.path.normpath(rest)}"


class EventDeriver:
    """This class reads the events of all probes, and adds the events that follow from several of them together."""

    def __init__(self) -> None:
        self._bound: dict[str, events.EndpointOpened] = {}
        self._dialling: dict[int, events.EndpointOpened] = {}
        self._moves: Counter[tuple[str, events.MoveKind]] = Counter()
        self._pool_bytes = self._written_bytes = 0

    def read(self, event: events.Event) -> Iterator[events.Event]:
        """Yield the event and those that follow from it. An event that only this class needs is not passed on."""
        now_ns = event.time_ns
        if not isinstance(event, BindRefused | EndpointClosed | SegmentLent):
            yield event
        match event:
            case events.EndpointOpened(mode="bind") | BindRefused():
                owner = self._bound.get(_key(event.address))
                if owner and not event.address.startswith("inproc"):
                    yield events.AddressClashed(
                        now_ns,
                        instance=event.instance,
                        process=event.process,
                        address=event.address,
                        owner_instance=owner.instance,
                        owner_process=owner.process,
                        taken_over=event.address.startswith("ipc"),
                        where=event.where,
                    )
                if isinstance(event, events.EndpointOpened):
                    self._bound[_key(event.address)] = event
                    yield from self._link(now_ns)
            case events.EndpointOpened():
                self._dialling[event.endpoint] = event
                yield from self._link(now_ns)
            case EndpointClosed():
                self._bound = {key: each for key, each in self._bound.items() if each.endpoint != event.endpoint}
            case SegmentLent():
                self._pool_bytes += event.size_bytes
            case events.MoveStarted():
                self._moves[event.instance, event.kind] += 1
                if event.kind == "pool-write":
                    self._written_bytes += event.size_bytes
                    if self._written_bytes > _FULL_SHARE * self._pool_bytes:
                        yield events.PoolEvicted(now_ns, "", 0)
            case events.MoveEnded():
                self._moves[event.instance, event.kind] -= 1
            case events.InstanceDown(instance=instance):
                self._bound = {key: each for key, each in self._bound.items() if each.instance != instance}
                for kind in [kind for owner_name, kind in self._moves if owner_name == instance]:
                    unfinished = self._moves.pop((instance, kind))
                    for _ in range(unfinished):
                        yield events.MoveEnded(now_ns, instance=instance, kind=kind, ok=False)

    def _link(self, now_ns: int) -> Iterator[events.Event]:
        """Yield an event for each socket that has connected to an address at which another now listens."""
        for dial in list(self._dialling.values()):
            if (listener := self._bound.get(_key(dial.address))) and listener.type != "HTTP":
                del self._dialling[dial.endpoint]
                yield events.EndpointLinked(now_ns, dial.endpoint)
