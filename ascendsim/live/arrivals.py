"""This module records what has arrived, as a workload: times, lengths and shared prefixes. It keeps no text."""

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ascendsim import events
from ascendsim.events import SECOND
from ascendsim.scenario.traces import BLOCK_TOKENS

MOST_LISTED = 1200  # A scenario with more would be over its limit of size. They go into a trace.
_PIECE = 16  # A shared prefix is counted in pieces of so many tokens.


@dataclass
class _Arrival:
    """An arrival knows its prompt only as a hash for each whole piece, of all the tokens up to that piece's end."""

    hashes: list[int]
    input_tokens: int
    time_ns: int = 0
    output_tokens: int = 1
    abort: dict[str, Any] | None = None


class Arrivals:
    """This class gets each request's prompt from the backend, and all else from the events."""

    def __init__(self) -> None:
        self._arrivals: dict[int, _Arrival] = {}

    def __len__(self) -> int:
        return len(self._arrivals)

    def on_prompt(self, number: int, prompt: Sequence[int], most_tokens: int) -> None:
        """Take one leg of a request. Only its last leg asks for the whole answer."""
        if known := self._arrivals.get(number):
            known.output_tokens = max(known.output_tokens, most_tokens)
            return
        pieces = (tuple(prompt[end - _PIECE : end]) for end in range(_PIECE, len(prompt) + 1, _PIECE))
        hashes = list(itertools.accumulate(pieces, lambda before, piece: hash((before, piece)), initial=0))
        self._arrivals[number] = _Arrival(hashes[1:], len(prompt), output_tokens=max(1, most_tokens))

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.RequestArrived):
            self._arrivals[event.request].time_ns = event.time_ns
        elif isinstance(event, events.RequestEnded):
            arrival = self._arrivals[event.request]
            if event.outcome == "completed":
                arrival.output_tokens = max(1, len(event.tokens))
            elif event.outcome == "aborted":
                since_ns = event.first_token_ns if event.tokens else arrival.time_ns
                arrival.abort = {
                    "kind": "abort",
                    "request": event.request,
                    "during": "decode" if event.tokens else "queued",
                }
                arrival.abort["after"] = round((event.time_ns - (since_ns or 0)) / SECOND, 4)

    def faults(self) -> list[dict[str, Any]]:
        return [each.abort for each in self._arrivals.values() if each.abort][: MOST_LISTED // 2]

    def listed(self) -> list[dict[str, Any]]:
        """Return `workload.arrivals`. Prompts that begin alike share a part of the longest of them."""
        groups: dict[int, list[_Arrival]] = defaultdict(list)
        for each in self._arrivals.values():
            if each.hashes:
                groups[each.hashes[0]].append(each)
        prefixes = {}
        for name, group in enumerate(each for each in groups.values() if len(each) > 1):
            longest = max(group, key=lambda each: each.input_tokens)
            shared = {id(each): _shared_tokens(each, longest) for each in group if each is not longest}
            for key, tokens in (shared | {id(longest): max(shared.values())}).items():
                prefixes[key] = {"shared_prefix_tokens": tokens, "prefix": name}
        return [
            {"at": self._seconds(each), "input_tokens": each.input_tokens, "output_tokens": each.output_tokens}
            | prefixes.get(id(each), {})
            for each in self._arrivals.values()
        ]

    def trace(self) -> str:
        """Return the arrivals in Mooncake's format, which counts a shared prefix in larger blocks."""
        step, numbers = BLOCK_TOKENS // _PIECE, itertools.count()
        ids: dict[int, int] = defaultdict(lambda: next(numbers))
        lines = []
        for each in self._arrivals.values():
            blocks = [ids[block] for block in each.hashes[step - 1 :: step]]
            blocks += [next(numbers)] if each.input_tokens % BLOCK_TOKENS else []
            lengths = {"input_length": each.input_tokens, "output_length": each.output_tokens}
            lines.append(json.dumps({"timestamp": round(1000 * self._seconds(each)), **lengths, "hash_ids": blocks}))
        return "\n".join([*lines, ""])

    def _seconds(self, arrival: _Arrival) -> float:
        return round((arrival.time_ns - self._arrivals[0].time_ns) / SECOND, 4)


def _shared_tokens(one: _Arrival, other: _Arrival) -> int:
    return _PIECE * sum(ours == theirs for ours, theirs in zip(one.hashes, other.hashes, strict=False))
