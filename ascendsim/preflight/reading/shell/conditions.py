"""This module evaluates `test`, `[` and `[[`. It raises UnknownError if the answer depends on the machine."""

import operator
import os
import re

import regex

from ascendsim.preflight.reading.shell import patterns
from ascendsim.preflight.reading.shell.arithmetic import calculate
from ascendsim.preflight.reading.shell.expansion import Expander
from ascendsim.preflight.reading.shell.state import ShellError
from ascendsim.preflight.reading.shell.unknowns import UnknownError, is_unknown, known, plain

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BINARY = (*_NUMERIC, "=", "==", "!=", "<", ">", "=~")
_UNARY = re.compile(r"-[a-zA-Z]")


class Condition:
    """This class evaluates the words of one `test`, `[` or `[[` command."""

    def __init__(self, words: list[str], expander: Expander, *, double: bool) -> None:
        """Take the words of a condition. For `[[`, the words have not been expanded yet."""
        self._words, self._expander, self._double = words, expander, double
        self._or, self._and = ("||", "&&") if double else ("-o", "-a")

    def status(self) -> int:
        try:
            holds = bool(self._words) and self._any(True)
        except (IndexError, ValueError):
            return 2
        return 2 if self._words else int(not holds)

    def _take(self, word: str) -> bool:
        return bool(self._words[:1] == [word] and self._words.pop(0))

    def _any(self, live: bool) -> bool:
        holds = self._all(live)
        while self._take(self._or):
            holds = self._all(live and not holds) or holds
        return holds

    def _all(self, live: bool) -> bool:
        holds = self._one(live)
        while self._take(self._and):
            holds = self._one(live and holds) and holds
        return holds

    def _one(self, live: bool) -> bool:
        words = self._words
        if len(words) > 2 and words[1] in _BINARY:
            left, sign, right = (words.pop(0) for _ in range(3))
            return live and self._compare(self._value(left), sign, right)
        if len(words) > 1 and self._take("!"):
            return not self._one(live)
        if len(words) > 2 and self._take("("):
            holds = self._any(live)
            if not self._take(")"):
                raise ValueError
            return holds
        flag = words.pop(0) if len(words) > 1 and _UNARY.fullmatch(words[0]) else "-n"
        operand = words.pop(0)
        return live and self._ask(flag, self._value(operand))

    def _value(self, word: str) -> str:
        return plain(self._expander.string(word) if self._double else word)

    def _ask(self, flag: str, operand: str) -> bool:
        shell = self._expander.shell
        if flag in ("-n", "-z"):  # what cannot be known is taken to be something
            return bool(operand) == (flag == "-n")
        if flag == "-v":
            return shell.get(operand) is not None
        if not operand:
            return False
        path = shell.place.locate(shell.folder, operand)
        is_file = (
            path in shell.reading.files
            or path in shell.reading.supplied
            or (not is_unknown(operand) and os.path.isfile(path))
        )
        if is_file and flag in ("-e", "-f", "-r"):
            return True
        raise UnknownError(self._expander.unknown(f"{flag} {operand}"))  # the cluster's machines may have it

    def _compare(self, left: str, sign: str, raw: str) -> bool:
        left, shell = known(left), self._expander.shell
        if sign == "=~":
            try:
                found = regex.search(self._expander.pattern(raw, regex.escape), left, timeout=1)
            except (regex.error, TimeoutError) as error:
                raise ShellError(f"cannot match with {raw}: {error}", "Simplify the expression.") from None
            shell.variables["BASH_REMATCH"] = dict(enumerate([found[0], *found.groups("")] if found else []))
            return bool(found)
        if self._double and sign in ("=", "==", "!="):
            return bool(patterns.matcher(self._expander.pattern(raw))(left)) == (sign != "!=")
        right = known(self._value(raw))
        if sign in _NUMERIC:
            numbers = (calculate(each, shell) if self._double else int(each) for each in (left, right))
            return bool(_NUMERIC[sign](*numbers))
        return {"<": left < right, ">": left > right, "!=": left != right}.get(sign, left == right)
