"""This module implements ${name#pattern} and the other expansions that use a pattern."""

import fnmatch
import re
from collections.abc import Callable

from ascendsim.preflight.reading.shell.state import Reading


def escaped(text: str) -> str:
    return re.sub(r"[*?\[]", r"[\g<0>]", text)


def matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(pattern.replace("[^", "[!"))).match  # which never backtracks for long


def trimmed(value: str, operator: str, pattern: str, reading: Reading) -> str:
    """Remove a matching prefix or suffix. The operator is #, ##, % or %%."""
    reading.spend(len(value) ** 2 // 100_000)
    matches, sizes = matcher(pattern), range(len(value) + 1)
    for size in reversed(sizes) if len(operator) == 2 else sizes:
        cut = size if operator[0] == "#" else len(value) - size
        if matches(value[:cut] if operator[0] == "#" else value[cut:]):
            return value[cut:] if operator[0] == "#" else value[:cut]
    return value


def replaced(value: str, operator: str, pattern: str, replacement: str, reading: Reading) -> str:
    """Replace the matches of a pattern. The operator is /, //, /# or /%."""
    if operator in ("/#", "/%"):
        rest = trimmed(value, operator[1] * 2, pattern, reading)
        if rest == value and not matcher(pattern)(""):
            return value
        return replacement + rest if operator == "/#" else rest + replacement
    matches, result, start = matcher(pattern), "", 0
    if not value:
        return replacement if pattern and matches("") else ""
    while pattern and start < len(value):
        longest = len(value) if "*" in pattern else min(len(value), start + len(pattern))
        reading.spend((longest - start + len(replacement)) // 100)
        end = next((end for end in range(longest, start, -1) if matches(value[start:end])), None)
        result, start = (result + replacement, end) if end else (result + value[start], start + 1)
        if end and operator == "/":
            break
    return result + value[start:]
