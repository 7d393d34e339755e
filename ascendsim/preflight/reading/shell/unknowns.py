"""Some values of a script cannot be known here.

Each such value is one private-use character, so it goes wherever its string goes.

A variable that is not set is a second kind. To the shell it is empty, but it stays in a command's words, since it may
have been meant to come from the caller's environment.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ascendsim.errors import ScenarioError

_UNKNOWN, _UNSET = 0xF0000, 0x100000
_ROOM = 0xFFFD
MARKS = re.compile("[\U000f0000-\U0010ffff]")
_UNKNOWN_MARKS = re.compile("[\U000f0000-\U000fffff]")
_UNSET_MARKS = re.compile("[\U00100000-\U0010ffff]")
VANISHES = "\U0010ffff"  # starts a word that is only unset variables, and that bash would drop


@dataclass(frozen=True)
class Unknown:
    """This is a value in a script that only the real machine knows, such as the output of `hostname`."""

    text: str  # as the script has it
    where: str
    name: str  # by which --var gives it a value

    def error(self, decides: str) -> ScenarioError:
        remedy = f"Add --var {shlex.quote(f'{self.name}=VALUE')}."
        return ScenarioError(f"{self.text} cannot be known here, and it decides {decides}", remedy, self.where)


class UnknownError(Exception):
    """The result depends on the unknown value that this error carries."""


class Unknowns:
    """This class gives each unknown value a mark of one character, and finds the value again from its mark."""

    def __init__(self) -> None:
        self._numbers: dict[Unknown, int] = {}
        self._all: list[Unknown] = []

    def __iter__(self) -> Iterator[Unknown]:
        return iter(self._all)

    def mark(self, unknown: Unknown, *, unset: bool = False) -> str:
        if unknown not in self._numbers and len(self._all) < _ROOM:
            self._numbers[unknown] = len(self._all)
            self._all.append(unknown)
        return chr((_UNSET if unset else _UNKNOWN) + self._numbers.get(unknown, 0))

    def first(self, value: str) -> Unknown | None:
        found = MARKS.search(value.replace(VANISHES, ""))
        return self._all[ord(found[0]) & 0xFFFF] if found else None

    def named(self, value: str, variable: str) -> str:
        """Name an unknown output of a command after the variable that holds it, so that --var can give it."""
        unknown = self.first(value) if is_unknown(value) and len(value) == 1 else None
        return self.mark(replace(unknown, name=variable)) if unknown and unknown.name == unknown.text else value

    def spelt(self, value: str) -> str:
        return MARKS.sub(lambda found: unknown.text if (unknown := self.first(found[0])) else "", value)


def is_unknown(value: str) -> bool:
    return bool(_UNKNOWN_MARKS.search(value))


def plain(value: str) -> str:
    """Return the value as bash has it, without the marks of unset variables."""
    return _UNSET_MARKS.sub("", value)


def known(value: str) -> str:
    if found := _UNKNOWN_MARKS.search(value):
        raise UnknownError(found[0])
    return plain(value)


def as_bash_has_them(words: list[str]) -> list[str]:
    return [word for word in words if not word.startswith(VANISHES)]
