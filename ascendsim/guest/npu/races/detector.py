"""This module finds races by happens-before. Each piece of memory remembers the last work that has touched it.

Two touches race if one of them writes, and the clock of the later one does not include the earlier one. So it does not
matter how long anything takes in this run.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ascendsim.events import SECOND, Memory, RaceFound, RaceKind, RacesWatched, Touch
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.npu import call_sites, stream_state
from ascendsim.guest.npu.allocator import Backing
from ascendsim.guest.npu.races.regions import Region
from ascendsim.guest.npu.stream_state import StreamState
from ascendsim.protocol.messages import Launched
from ascendsim.protocol.vector_clocks import NOTHING, Agent, VectorClock, joined

_REMEMBERED = 64  # Memory remembers at least so many touches of each agent.
_UNNAMED = Memory()
_TRANSFERS = ("transfer", "pool")
_LONGEST_TRANSFER_NS = 120 * SECOND  # A connector that frees blocks after a longer time-out needs no message.

# To append is to write KV behind the tokens that a block already has. To rewrite is to write the same bytes again.
Mode = Literal["read", "write", "append", "rewrite"]


class Access(NamedTuple):
    """An access is one launch's read or write of a region."""

    launch: Launched
    region: Region
    mode: Mode

    @property
    def touch(self) -> Touch:
        return Touch(self.launch.what, self.mode != "read", self.launch.where, self.launch.is_draft)


@dataclass(eq=False)
class Doubt:
    """A copy may have brought other bytes into this region. That is a race only if something reads them."""

    region: Region
    race: tuple[RaceKind, Touch, Touch, Memory]


class Shadow:
    """A shadow belongs to one allocation."""

    __slots__ = ("accesses", "doubts", "home", "inherited", "is_kv", "memory", "recorded")

    def __init__(self, home: StreamState | None = None) -> None:
        self.memory = _UNNAMED
        self.home = home  # It was allocated on this stream.
        self.is_kv = False
        self.accesses: dict[Agent, list[Access]] = {}
        self.doubts: tuple[Doubt, ...] = ()
        self.inherited: Iterable[Access] = ()  # These touch a freed tensor, whose memory this one may have got.
        self.recorded: tuple[int, ...] = ()  # `record_stream` has named these streams.

    def unfinished(self, clock: VectorClock, apart_from: Agent | None = None) -> Iterator[Access]:
        """Yield the accesses that the clock does not include."""
        for agent, accesses in self.accesses.items():
            if agent != apart_from:
                for access in reversed(accesses):
                    if access.launch.is_before(clock):
                        break
                    yield access


def shadow_of(store: Backing) -> Shadow:
    if store.shadow is None:
        store.shadow = Shadow()
    shadow: Shadow = store.shadow
    return shadow


class Races:
    """This is the race detector of one process."""

    def __init__(self) -> None:
        self.is_on = self.groups_share_pages = False
        self.waits_are_accidents = False  # The host would not make these waits for a longer prompt.
        self.finished: VectorClock = NOTHING  # Some thread of this process has waited for this work.
        self._published: VectorClock = NOTHING
        self._spoilt: dict[tuple[Agent, int], list[Doubt]] = {}  # The sources of these copies to the host may change.
        self._reported: set[Hashable] = set()

    def begin(self) -> None:
        """Begin to watch. Start-up is left out, because it ends with a sync of the whole device."""
        if not self.is_on and run_spec().finds_races:
            self.is_on = True
            this_process().record(RacesWatched(this_process().now_ns(), this_process().spec.instance))

    def host_has_waited(self, clock: VectorClock) -> None:
        """Let this thread know that all the work of the clock is finished."""
        if not clock or (self.waits_are_accidents and this_process().on_main_thread()):
            return
        left_out = run_spec().watch.without_sync
        if not (left_out and left_out == call_sites.where()):
            this_process().thread_state().learn(clock)
            self.finished = joined(self.finished, clock)

    def publish(self, stream: StreamState) -> None:
        """Let everyone know the work of a stream that a background thread has waited for.

        Such a thread often announces its result in a plain variable, and we cannot see who reads that.
        """
        own = this_process().thread_state().clock.get(stream.agent)
        self._published = joined(self._published, {stream.agent: own} if own else NOTHING)

    def touch(self, shadow: Shadow, access: Access) -> None:
        """Compare an access with the unfinished ones of other agents, and remember it."""
        launch = access.launch
        own = shadow.accesses.setdefault(launch.agent, [])
        if len(shadow.accesses) > 1:
            for other in shadow.unfinished(launch.after, launch.agent):
                kind = None if other.launch.is_before(self._published) else _conflict(other, access)
                if kind and self.is_new(kind, other.touch, access.touch) and other.region.meets(access.region):
                    self._raced(kind, other, access, shadow.memory)
        if shadow.inherited:
            for other in shadow.inherited:
                if other.launch.agent != launch.agent and not other.launch.is_before(launch.after):
                    self._raced("freed", other, access._replace(region=other.region), _UNNAMED)
            shadow.inherited = ()
        if shadow.doubts:
            shadow.doubts = tuple(each for each in shadow.doubts if not self._settles(access, each))
        own.append(access)
        if len(own) > 2 * _REMEMBERED:
            del own[:_REMEMBERED]

    def _raced(self, kind: RaceKind, first: Access, second: Access, memory: Memory) -> None:
        """Report a race. If it can only spoil a copy to the host, it counts when the host reads the result."""
        for copy, writer in ((first, second), (second, first)):
            if copy.launch.kind == "download" and copy.mode == "read":
                doubt = Doubt(writer.region, (kind, first.touch, second.touch, memory))
                self._spoilt.setdefault((copy.launch.agent, copy.launch.number), []).append(doubt)
                if len(self._spoilt) > _REMEMBERED:
                    del self._spoilt[next(iter(self._spoilt))]
                return
        self.report(kind, first.touch, second.touch, memory)

    def doubts_about(self, download: Launched) -> Iterable[Doubt]:
        return self._spoilt.get((download.agent, download.number), ())

    def doubt(self, shadow: Shadow, copy: Launched, doubt: Doubt) -> None:
        """Report the race if the work after the copy reads the region before it writes there."""
        later = (each for each in shadow.accesses.get(copy.agent, ()) if each.launch.number > copy.number)
        if not any(self._settles(access, doubt) for access in later):
            shadow.doubts = (*shadow.doubts[-_REMEMBERED:], doubt)

    def _settles(self, access: Access, doubt: Doubt) -> bool:
        """Return whether an access ends a doubt. A read ends it with a race, and a write ends it without one."""
        if (meets := access.region.meets(doubt.region)) and access.mode == "read":
            self.report(*doubt.race)
        return meets

    def allocated(self, nbytes: int) -> Shadow:
        """Return the shadow of a new tensor. The caching allocator gives it any free block of its own stream."""
        shadow = Shadow(home=(stream := stream_state.current()))
        for index, (size, accesses) in enumerate(stream.freed):
            if 0 < nbytes <= size:
                shadow.inherited = [each for each in accesses if not each.launch.is_before(self.finished)]
                del stream.freed[index]
                break
        return shadow

    def freed(self, shadow: Shadow, nbytes: int) -> None:
        """Remember a freed tensor that another stream still uses. The next tensor may get its memory."""
        home = shadow.home
        if home and len(shadow.accesses) > (home.agent in shadow.accesses):
            others = shadow.unfinished(self.finished, home.agent)
            running = [
                each
                for each in others
                if each.launch.agent[1] == "stream" and each.launch.agent[2] not in shadow.recorded
            ]
            if running:
                home.freed = [*home.freed[-_REMEMBERED:], (nbytes, running)]

    def is_new(self, kind: RaceKind, first: Touch, second: Touch) -> bool:
        return _key(kind, first, second) not in self._reported

    def report(self, kind: RaceKind, first: Touch, second: Touch, memory: Memory) -> None:
        """Record a race, once for each pair of lines."""
        if self.is_new(kind, first, second):
            self._reported.add(_key(kind, first, second))
            process = this_process()
            race = RaceFound(
                process.now_ns(),
                instance=process.spec.instance,
                process=process.spec.name,
                kind=kind,
                first=first,
                second=second,
                memory=memory,
                groups_share_pages=self.groups_share_pages,
            )
            process.record(race)


def _key(kind: RaceKind, first: Touch, second: Touch) -> Hashable:
    """Return what tells two races apart. A drafter may run the model's own lines, and must not hide its race."""
    return kind, first.where, second.where, first.is_draft or second.is_draft


def _conflict(one: Access, other: Access) -> RaceKind | None:
    """Return the kind of race that two unordered touches of the same bytes make, if any. `one` is the earlier."""
    if {one.mode, other.mode} <= {"read", "rewrite"}:
        return None
    moved, computed = (one, other) if one.launch.kind in _TRANSFERS else (other, one)
    if moved.launch.kind not in _TRANSFERS:
        return "streams"
    if one.launch.began_ns is not None and this_process().now_ns() - one.launch.began_ns > _LONGEST_TRANSFER_NS:
        return None
    # A hand-off sends whole blocks, so what lies behind their tokens is padding. A pool keeps what it gets.
    is_padding = (moved.launch.kind, moved.mode, computed.mode) == ("transfer", "read", "append")
    return None if is_padding or computed.launch.kind in _TRANSFERS else "transfer"
