"""This module expands braces, as in a{b,c} and {1..4}."""

import re
from collections.abc import Iterator

from ascendsim.preflight.reading.shell.lexing import skip, split_outside
from ascendsim.preflight.reading.shell.state import Reading

_SEQUENCE = re.compile(r"(-?\d{1,9})\.\.(-?\d{1,9})(?:\.\.-?(\d{1,9}))?")


def expand_braces(word: str, reading: Reading) -> Iterator[str]:
    for start, end in _groups(word):
        inner = word[start + 1 : end]
        if sequence := _SEQUENCE.fullmatch(inner):
            first, last, step = int(sequence[1]), int(sequence[2]), int(sequence[3] or 1) or 1
            padded = any(re.match(r"-?0\d", edge) for edge in sequence.groups()[:2])
            width = max(len(sequence[1]), len(sequence[2])) if padded else 0
            numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
            reading.spend(len(numbers))
            choices = [f"{number:0{width}}" for number in numbers]
        elif len(choices := split_outside(inner, ",")) < 2:
            continue
        for choice in choices:
            reading.spend()
            yield from expand_braces(word[:start] + choice + word[end + 1 :], reading)
        return
    yield word


def _groups(word: str) -> list[tuple[int, int]]:
    opened, groups, position = [], [], 0
    while "{" in word and position < len(word):
        if word[position] == "{":
            opened.append(position)
        elif word[position] == "}" and opened:
            groups.append((opened.pop(), position))
        position = skip(word, position)
    return sorted(groups)
