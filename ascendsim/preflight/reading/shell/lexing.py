"""This module cuts a simple command into words.

tree-sitter finds the commands, but splits words where bash does not.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ascendsim.preflight.reading.shell.state import ShellError

REDIRECT = re.compile(r"(?:\d*(?:<<<|<<-?|>>|<>|[<>][&|]?)|&>>?)(?!\()")
_OPERATOR = re.compile(r"&&|\|\||[();&|\n]")
_BLANK = re.compile(r"(?:[ \t]|\\\n)+|#[^\n]*")
_OPENERS = re.compile(r"\$\{|[$<>]?\(|\$?'|[\"`]")
_CLOSERS = {"{": "}", "(": ")"}


class Token(NamedTuple):
    """A token is a word or an operator of a command, with its offset in the script."""

    text: str
    offset: int


def tokens(text: str, offset: int = 0) -> Iterator[Token]:
    position = 0
    while position < len(text):
        if blank := _BLANK.match(text, position):
            position = blank.end()
            continue
        found = REDIRECT.match(text, position) or _OPERATOR.match(text, position)
        end = found.end() if found else _end_of_word(text, position)
        yield Token(text[position:end], offset + position)
        position = end


def _end_of_word(text: str, position: int) -> int:
    start = position
    while position < len(text):
        nested = text.startswith(("<(", ">("), position) or (text[position] == "(" and text[position - 1] in "=@*+?!")
        if text[position] in " \t\n;&|<>()" and not nested and position > start:
            break
        position = skip(text, position)
    return position


def skip(text: str, position: int, *, quoted: bool = False) -> int:
    """Return the position after the character, escape, quotation or expansion that starts here."""
    if text[position] == "\\":
        return min(position + 2, len(text))
    opener = _OPENERS.match(text, position)
    if opener is None or (quoted and opener[0] not in ("${", "$(", "`")):
        return position + 1
    closer, inner = _CLOSERS.get(opener[0][-1], opener[0][-1]), opener.end()
    while inner < len(text) and text[inner] != closer:
        if closer in "'`":
            inner += 2 if text[inner] == "\\" and opener[0] != "'" else 1
        elif closer == ")" and text[inner] == "#" and text[inner - 1] in " \t\n":
            inner = (text + "\n").index("\n", inner)
        else:
            inner = skip(text, inner, quoted=closer == '"')
    if inner >= len(text):
        raise ShellError(f"this {opener[0]} is never closed", f"Add its {closer}.")
    return inner + 1


def split_outside(text: str, separator: str, limit: int = -1) -> list[str]:
    """Split the text at separators that are not quoted, nested or in braces."""
    parts, start, position, depth = list[str](), 0, 0, 0
    while position < len(text):
        if text[position] == separator and not depth and len(parts) != limit:
            parts.append(text[start:position])
            start = position + 1
        depth = max(0, depth + {"{": 1, "}": -1}.get(text[position], 0))
        position = skip(text, position)
    return [*parts, text[start:]]
