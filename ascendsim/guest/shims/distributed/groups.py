"""The ranks of a process group pass Python values to each other, through the coordinator."""

import pickle
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.npu import stream_state
from ascendsim.guest.npu.stream_state import Mark
from ascendsim.guest.shims.distributed import followers
from ascendsim.protocol import services

_calls: Counter[Hashable] = Counter()
_world: Hashable = None


@dataclass(frozen=True)
class Group:
    """This is a process group, as one of its ranks sees it."""

    name: Hashable
    index: int  # this process's
    count: int
    ranks: tuple[int, ...] = ()  # These are its members' ranks in the instance, if it lies in one instance's world.

    def rank(self) -> int:
        return self.index

    def size(self) -> int:
        return self.count

    def exchange(self, value: Any) -> list[Any]:
        """Return every rank's value, in the group's order."""
        if self.count == 1:
            return [value]
        if followers.are_apart(self.ranks):
            return self._exchange_apart(value)
        _calls[self.name] += 1
        call = self.name, _calls[self.name]
        return list(map(_unpack, loop.call(services.Groups.all_gather, call, self.index, self.count, _pack(value))))

    def _exchange_apart(self, value: Any) -> list[Any]:
        _calls["apart"] += 1  # It counts as an exchange on each rank, even on one that has nobody to meet.
        own = self.ranks[self.index]
        if followers.is_follower(own):
            return [value] * self.count
        real = [rank for rank in self.ranks if not followers.is_follower(rank)]
        meeting = Group((self.name, "real"), real.index(own), len(real))
        values = dict(zip(real, meeting.exchange(value), strict=True))
        return [values.get(followers.leader_of(rank), value) for rank in self.ranks]

    def post(self, value: Any, ranks: Iterable[int], tag: Hashable = 0) -> None:
        _calls["posts"] += 1
        loop.post(services.Groups.send, [(self.name, self.index, rank, tag) for rank in ranks], _pack(value))

    def take(self, rank: int, tag: Hashable = 0) -> Any:
        _calls["posts"] += 1
        return _unpack(loop.call(services.Groups.receive, (self.name, rank, self.index, tag)))

    def broadcast(self, value: Any, source: int) -> Any:
        """Return the source's value on every rank. The source does not wait."""
        if followers.are_apart(self.ranks):
            return self._exchange_apart(value)[source]
        if self.index != source:
            return self.take(source, "broadcast")
        self.post(value, (rank for rank in range(self.count) if rank != source), "broadcast")
        return value


def _pack(value: Any) -> bytes:
    """Pack a value with this rank's clocks. What meets other ranks orders their hosts, and their current streams."""
    return loop.stamped(pickle.dumps((value, stream_state.current().mark(0).clock)))


def _unpack(message: bytes) -> Any:
    value, clock = pickle.loads(loop.received(message))
    stream_state.current().wait_for(Mark(clock=clock))
    return value


def exchanges() -> int:
    """Return how many times this process has met other ranks."""
    return _calls.total()


def rendezvous(address: str) -> Hashable:
    """Return the name of a meeting point. Processes that give the same address get the same name."""
    local = "127.0.0.1" in address or "localhost" in address or not address.startswith("tcp://")
    name = this_process().spec.host if local else None, address
    loop.post(services.Groups.join, name)
    return name


def enter_world(address: str | None) -> None:
    global _world
    _world = rendezvous(address or this_process().spec.instance)


def of(group: Any) -> Group:
    if isinstance(group, Group):
        return group
    group = group or dist.group.WORLD
    ranks = tuple(dist.get_process_group_ranks(group))
    return Group((_world, ranks, group.group_name), ranks.index(dist.get_rank()), len(ranks), ranks)
