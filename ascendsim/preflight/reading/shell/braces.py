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
            choices = _numbers(sequence, reading)
        elif len(choices := split_outside(inner, ",")) < 2:
            continue
        for choice in choices:
            reading.spend()
            yield from expand_braces(word[:start] + choice + word[end + 1 :], reading)
        return
    yield word


def _numbers(sequence: re.Match[str], reading: Reading) -> list[str]:
    """Return the numbers of {first..last..step}. If an end has a leading zero, they all get the same width."""
    first_text, last_text, step_text = sequence.groups()
    first, last = int(first_text), int(last_text)
    step = int(step_text or 1) or 1
    is_padded = any(re.match(r"-?0\d", text) for text in (first_text, last_text))
    width = max(len(first_text), len(last_text)) if is_padded else 0
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    reading.spend(len(numbers))
    return [f"{number:0{width}}" for number in numbers]


def _groups(word: str) -> list[tuple[int, int]]:
    """Return the positions of each pair of braces outside quotes, from left to right."""
    opened, groups, position = [], [], 0
    while "{" in word and position < len(word):
        if word[position] == "{":
            opened.append(position)
        elif word[position] == "}" and opened:
            groups.append((opened.pop(), position))
        position = skip(word, position)
    return sorted(groups)
