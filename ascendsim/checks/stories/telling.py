"""This module picks the events of a finding's story."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import IntEnum

from ascendsim import events, history
from ascendsim.checks.race import Race
from ascendsim.checks.stories import moves
from ascendsim.checks.stories.moves import Place
from ascendsim.checks.stories.past import Past, Process
from ascendsim.checks.stories.wording import moment_at, moment_of
from ascendsim.events import Event
from ascendsim.findings import Finding, Moment
from ascendsim.history import BlocksChanged, Decided, MemoryMoved

MOST_MOMENTS = 10
_MOST_HOPS = 2
_MISSES = ", which leaves out the part that is read below"


class Weight(IntEnum):
    """If a story is too long, its lightest events are left out."""

    ASIDE = 0
    USUAL = 1
    KEY = 2


Told = Iterator[tuple[Weight, Moment]]


def with_story(finding: Finding, past: Past) -> Finding:
    request = getattr(finding.details, "request", None)
    if finding.check == "wrong-kv" and request in past.before_wrong:
        told = _Teller(past, past.before_wrong[request]).of_wrong_kv(finding)
    elif finding.check == "leak" and (holders := past.holders.get(str(finding.instance))):
        told = _Teller(past, past.events).of_a_leak(holders[0])
    elif finding.check == "hang" or finding.code == "never-ready":
        told = _Teller(past, past.events).of_a_hang(request)
    elif isinstance(finding.details, Race):
        told = _Teller(past, past.events).of_a_race(finding.details, finding.time_s)
    else:
        return finding
    return replace(finding, story=_shortened(told))


def _shortened(told: Told) -> tuple[Moment, ...]:
    """Ranks and layers repeat each other, so only the last of equal events is told."""
    distinct: dict[object, tuple[Weight, Moment]] = {}
    for weight, moment in sorted(told, key=lambda each: each[1].time_s):
        earlier, _ = distinct.pop(key := (moment.instance, moment.what, moment.where), (weight, None))
        distinct[key] = max(weight, earlier), moment
    ordered = list(distinct.values())
    kept = sorted(range(len(ordered)), key=lambda index: (ordered[index][0], index))[-MOST_MOMENTS:]
    return tuple(ordered[index][1] for index in sorted(kept))


class _Teller:
    """A teller searches the events of one run."""

    def __init__(self, past: Past, kept: Iterable[Event]) -> None:
        self._past, self._events = past, sorted(kept, key=lambda each: each.time_ns)
        self._moves = [each for each in self._events if isinstance(each, MemoryMoved)]

    def of_wrong_kv(self, finding: Finding) -> Told:
        request, misread = vars(finding.details)["request"], vars(finding.details).get("misread")
        reads = (each for each in self._events if isinstance(each, events.KVMisread) and each.misread == misread)
        read = next((each for each in reads if each.request == request), None)
        if read is None or read.address is None:
            until_s = read.time_ns / events.SECOND if read else finding.time_s
            yield from (each for each in self._of_a_request(request) if each[1].time_s <= until_s)
        if read is None:
            return
        yield self._told(Weight.KEY, read)
        if read.address is None:
            return
        place, block = Place((read.instance, read.process), read.address), read.misread.block
        owners = 2 if read.misread.found in ("stale", "another-request", "unknown") else 1
        since_ns = self._owned_since_ns(place, block, read.time_ns, owners)
        for write in (each for each in read.writes if each.time_ns >= since_ns):
            what = f"{write.writer} writes block {block}"
            yield Weight.KEY, moment_at(write.time_ns, read.instance, read.process, what, write.stack)
        yield from self._of_a_place(place, block, read.time_ns, owners, _MOST_HOPS)

    def _owned_since_ns(self, place: Place, block: int | None, until_ns: int, owners: int) -> int:
        changes = (each for each in self._changes(place.process, block) if each.time_ns <= until_ns)
        return min([each.time_ns for each in changes if each.change == "allocated"][-owners:], default=0)

    def _of_a_place(self, place: Place, block: int | None, until_ns: int, owners: int, hops: int) -> Told:
        """Tell of the block's last owners, of what has written the place, and of where that came from."""
        since_ns = self._owned_since_ns(place, block, until_ns, owners)
        own = [each for each in self._changes(place.process, block) if since_ns <= each.time_ns <= until_ns]
        is_shared = len({each.request for each in own}) > 1
        yield from (self._told(_weight_of(each, is_shared=is_shared), each) for each in own)
        requests, instance = {each.request for each in own}, place.process[0]
        for event in self._between(since_ns, until_ns):
            if isinstance(event, Decided | history.PromptScheduled) and event.instance == instance:
                weight = Weight.KEY if "failed load" in getattr(event, "what", "") else Weight.USUAL
                yield from [self._told(weight, event)] if event.request in (*requests, None) else ()
        yield from self._mishaps(since_ns, until_ns)
        during = [each for each in self._moves if since_ns <= each.time_ns <= until_ns]
        writers = [each for each in during if moves.writes(each, place, self._past)][-owners:]
        if not writers:
            arriving = [each for each in during if moves.sides_of(each, self._past)[1][0] == place.process]
            yield from (self._told(Weight.KEY, each, _MISSES) for each in arriving[-1:])
            if arriving and (registered := self._past.registered.get((arriving[-1].instance, arriving[-1].process))):
                yield self._told(Weight.KEY, registered)
            return
        *others, last = writers
        yield from (self._told(Weight.KEY, each) for each in others)
        earlier = [each for each in self._moves if each.time_ns <= last.time_ns]
        found = moves.origin(last, place, earlier, self._past)
        own_block, block = block, found and self._past.block_at(*found[1])
        has_several = len(set(moves.blocks_of(*moves.sides_of(last, self._past)[1], self._past))) > 1
        is_news = found and block and (has_several or found[0] is not last)
        remark = f", with block {block} of {found[1].process[0]} for block {own_block}" if found and is_news else ""
        yield self._told(Weight.KEY, last, remark)
        if hops and found:
            reader, source = found
            yield from [self._told(Weight.KEY, reader)] if reader is not last else ()
            further = self._of_a_place(source, block, reader.time_ns, 1 + self._was_reused(source, reader), hops - 1)
            # After a second writer, the source of the last one matters less.
            yield from ((Weight.ASIDE if writers[1:] else weight, moment) for weight, moment in further)

    def _was_reused(self, source: Place, reader: MemoryMoved) -> bool:
        """Return whether a transfer has read a block that its owner no longer kept for that."""
        changes = self._changes(source.process, self._past.block_at(*source))
        before = [each for each in changes if each.time_ns <= reader.time_ns]
        return reader.op == "pull" and any(each.change == "freed" for each in before)

    def of_a_race(self, race: Race, time_s: float) -> Told:
        """A race names only the innermost line of a move of KV. The story has its blocks and its callers."""
        for where in (race.first.where, race.second.where):
            own = (each for each in self._moves if each.stack and each.stack[0].where == where)
            earlier = [each for each in own if each.time_ns / events.SECOND <= time_s]
            for move in earlier[-1:]:
                yield self._told(Weight.KEY, move)
                yield from self._of_an_early_free(move)

    def _of_an_early_free(self, move: MemoryMoved) -> Told:
        """Tell who had freed the blocks that a pull reads."""
        process, spans = moves.sides_of(move, self._past)[0]
        for block in moves.blocks_of(process, spans, self._past)[:1] if move.op == "pull" else ():
            assert process
            frees = (each for each in self._changes(process, block) if each.change == "freed")
            for freed in [each for each in frees if each.time_ns <= move.time_ns][-1:]:
                decided = (each for each in self._between(freed.time_ns, freed.time_ns) if isinstance(each, Decided))
                yield from (self._told(Weight.KEY, each) for each in decided if each.request == freed.request)
                yield self._told(Weight.KEY, freed)

    def of_a_leak(self, holder: BlocksChanged) -> Told:
        yield self._told(Weight.KEY, holder, ", and never frees them in time")
        for weight, moment in self._of_a_request(holder.request):
            if moment != moment_of(holder, self._past):
                yield weight, moment

    def of_a_hang(self, request: int | None) -> Told:
        waits = [each for each in self._events if isinstance(each, history.StillWaits)]
        first_ns = next((each.time_ns for each in self._events if isinstance(each, events.LegSubmitted)), 0)
        stuck = {each.instance for each in waits if each.request == request}
        for each in waits:
            is_involved = each.instance in stuck or each.what.startswith("the main")
            if each.request is None and is_involved and each.time_ns >= first_ns:  # Otherwise it never had work.
                yield self._told(Weight.KEY, each)
        if request is None:
            yield from self._mishaps(0, max((each.time_ns for each in self._events), default=0))
            return
        yield from self._of_a_request(request)
        freed = {(each.instance, each.request) for each in self._all_changes() if each.change == "freed"}
        decided = [each for each in self._events if isinstance(each, Decided) and each.instance in stuck]
        kept = [each for each in decided if "keeps" in each.what and (each.instance, each.request) not in freed]
        last = [each for each in decided if kept and each.what.endswith("for the last time")]
        yield from (self._told(Weight.USUAL, each) for each in (*kept, *last))
        ends = (each for each in self._events if isinstance(each, events.RequestEnded))
        failed = {each.request for each in ends if each.outcome in ("error", "aborted")}
        given = (each for each in self._all_changes() if each.instance in stuck and each.request in failed)
        held = [each for each in given if (each.instance, each.request) not in freed]
        yield from (self._told(Weight.KEY, each, ", and still holds them after it has failed") for each in held[:2])

    def _of_a_request(self, request: int | None) -> Told:
        own = [each for each in self._events if getattr(each, "request", None) == request]
        if not own:
            return
        for event in own:
            if isinstance(event, BlocksChanged):
                yield self._told(_weight_of(event, is_shared=False), event)
            elif not isinstance(event, events.KVMisread):
                is_key = isinstance(event, Decided | history.StillWaits)
                yield self._told(Weight.KEY if is_key else Weight.ASIDE, event)
        yield from self._mishaps(own[0].time_ns, own[-1].time_ns)
        given = [each for each in own if isinstance(each, BlocksChanged) and each.change == "allocated"]
        during = [each for each in self._moves if own[0].time_ns <= each.time_ns <= own[-1].time_ns]
        for move in {(each.instance, each.op, each.stack): each for each in during}.values():
            for process, spans in moves.sides_of(move, self._past):
                blocks = set(moves.blocks_of(process, spans, self._past))
                if process and any(_works_for(process, each) and blocks & {*each.blocks} for each in given):
                    yield self._told(Weight.KEY, move)

    def _mishaps(self, since_ns: int, until_ns: int) -> Told:
        during = list(self._between(since_ns, until_ns))
        faults = [each for each in during if isinstance(each, events.FaultInjected)]
        yield from (self._told(Weight.KEY, each) for each in faults[-3:])
        errors = [each for each in during if isinstance(each, events.ErrorLogged)]
        yield from (self._told(Weight.USUAL, each) for each in errors[:1])  # The message quotes it too.
        failures = [each for each in during if isinstance(each, events.MoveEnded) and not each.ok]
        yield from (self._told(Weight.USUAL, each) for each in failures[:1])

    def _between(self, since_ns: int, until_ns: int) -> Iterator[Event]:
        return (each for each in self._events if since_ns <= each.time_ns <= until_ns)

    def _all_changes(self) -> Iterator[BlocksChanged]:
        return (each for each in self._events if isinstance(each, BlocksChanged))

    def _changes(self, worker: Process, block: int | None) -> Sequence[BlocksChanged]:
        return [each for each in self._all_changes() if block in each.blocks and _works_for(worker, each)]

    def _told(self, weight: Weight, event: Event, remark: str = "") -> tuple[Weight, Moment]:
        return weight, moment_of(event, self._past, remark)


def _weight_of(changed: BlocksChanged, *, is_shared: bool) -> Weight:
    if changed.change == "cached":
        return Weight.USUAL if is_shared else Weight.ASIDE
    return Weight.KEY if is_shared else Weight.USUAL


def _works_for(worker: Process, changed: BlocksChanged) -> bool:
    """Return whether a worker belongs to the engine that made the change. Rank 0's workers have no engine's name."""
    instance, name = worker
    engine = "engine0" if name.startswith("worker") else name.partition(".")[0]
    return instance == changed.instance and (changed.process == engine or not changed.process[-1].isdecimal())
