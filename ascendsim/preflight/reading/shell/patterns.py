"""This module implements ${name#pattern} and the other expansions that use a pattern."""

import fnmatch
import re
from collections.abc import Callable

from ascendsim.preflight.reading.shell.state import Reading


def escaped(text: str) -> str:
    """Return a pattern that matches only this text."""
    return re.sub(r"[*?\[]", r"[\g<0>]", text)


def matcher(pattern: str) -> Callable[[str], object]:
    """Return a function that tests whether a whole text matches the shell pattern."""
    # The expression that fnmatch builds never backtracks for long.
    return re.compile(fnmatch.translate(pattern.replace("[^", "[!"))).match


def trimmed(value: str, operator: str, pattern: str, reading: Reading) -> str:
    """Remove a matching prefix or suffix. The operator is #, ##, % or %%."""
    reading.spend(len(value) ** 2 // 100_000)
    matches = matcher(pattern)
    sizes = range(len(value) + 1)
    if len(operator) == 2:  # The longest match wins.
        sizes = sizes[::-1]
    for size in sizes:
        if operator[0] == "#":
            removed, kept = value[:size], value[size:]
        else:
            cut = len(value) - size
            kept, removed = value[:cut], value[cut:]
        if matches(removed):
            return kept
    return value


def replaced(value: str, operator: str, pattern: str, replacement: str, reading: Reading) -> str:
    """Replace the matches of a pattern. The operator is /, //, /# or /%."""
    if operator in ("/#", "/%"):
        rest = trimmed(value, operator[1] * 2, pattern, reading)
        if rest == value and not matcher(pattern)(""):
            return value
        return replacement + rest if operator == "/#" else rest + replacement
    matches = matcher(pattern)
    if not value:
        return replacement if pattern and matches("") else ""
    result = ""
    start = 0
    while pattern and start < len(value):
        longest = len(value) if "*" in pattern else min(len(value), start + len(pattern))
        reading.spend((longest - start + len(replacement)) // 100)
        end = next((end for end in range(longest, start, -1) if matches(value[start:end])), None)
        if end is None:
            result += value[start]
            start += 1
            continue
        result += replacement
        start = end
        if operator == "/":
            break
    return result + value[start:]
