"""This module says in words what one event of a story is."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from ascendsim import events, history
from ascendsim.checks.check import name_of
from ascendsim.checks.stories import moves
from ascendsim.checks.stories.past import Past
from ascendsim.findings import Moment

_CHANGES = {
    "allocated": "{} gets {}",
    "shared": "{} reuses {} from the prefix cache",
    "cached": "{} puts {} into the prefix cache",
    "freed": "{} frees {}",
}
_MOVES = {
    "pull": "pulls {read} of {peer} into {written}",
    "push": "pushes {read} into {written} of {peer}",
    "load": "loads {written} from the pool",
    "save": "saves {read} to the pool",
}
_MOST_RUNS, _MOST_CHARACTERS = 3, 110


def moment_of(event: events.Event, past: Past, remark: str = "") -> Moment:
    stack: events.Stack = getattr(event, "stack", ())
    if isinstance(event, events.ErrorLogged) and event.where:
        stack = (events.Frame(event.where, ""),)
    instance, process = str(getattr(event, "instance", "")), getattr(event, "process", None)
    moment = moment_at(event.time_ns, instance, process, _words(event, past) + remark, stack)
    return replace(moment, queued_by=_named(getattr(event, "queued_by", ())))


def moment_at(time_ns: int, instance: str, process: str | None, what: str, stack: events.Stack) -> Moment:
    where, function = stack[0] if stack else (None, None)
    return Moment(time_ns / events.SECOND, instance, what, where, process, function or None, _named(stack[1:]))


def _named(stack: events.Stack) -> tuple[str, ...]:
    return tuple(f"{each.where} in {each.function}" for each in stack)


def _words(event: events.Event, past: Past) -> str:
    number = getattr(event, "request", None)
    request = "the engine" if number is None else name_of(number)
    match event:
        case history.BlocksChanged():
            return _CHANGES[event.change].format(request, _blocks(event.blocks))
        case history.PromptScheduled():
            return f"a step computes positions {event.first}-{event.last} of {request}"
        case history.Decided() | history.StillWaits():
            return event.what.replace("{}", "another request" if number is None else request)
        case history.MemoryRegistered():
            return "the connector registers the addresses of its caches"
        case history.MemoryMoved():
            read, written = (_blocks(moves.blocks_of(*side, past)) for side in moves.sides_of(event, past))
            peer, _ = past.ports.get(event.peer_port, ("an unknown peer", ""))
            return _MOVES[event.op].format(read=read, written=written, peer=peer)
        case events.FaultInjected():
            return f"the fault {event.kind} is injected" + (f", for {event.seconds:g} s" if event.seconds else "")
        case events.ErrorLogged():
            return f"logs: {event.message.strip().partition(chr(10))[0][:_MOST_CHARACTERS]}"
        case events.MoveEnded():
            return f"the {event.kind.replace('-', ' ')} fails"
        case events.LegSubmitted():
            return f"{request} arrives"
        case events.RequestEnded():
            return f"{request} ends as {event.outcome}"
        case events.KVMisread(misread=misread):
            reader = f"{'the drafter' if misread.is_draft else 'a step'} of {request}"
            return f"{reader} gets a wrong input" if misread.block is None else f"{reader} reads block {misread.block}"
    raise NotImplementedError(event)


def _blocks(numbers: Iterable[int]) -> str:
    ordered = sorted(set(numbers))
    groups = itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in group] for _, group in groups]
    words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if not words:
        return "other memory"
    more = " and more" if words[_MOST_RUNS:] else ""
    return f"block{'s' if ordered[1:] else ''} {', '.join(words[:_MOST_RUNS])}{more}"
